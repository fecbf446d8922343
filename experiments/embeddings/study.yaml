question: Why share the embeddings, and why multiply them by √d_model?
base: [data=multi30k, model=tiny]
baseline: tied
seeds: [1, 2, 3]
arms:
  tied: [embeddings=tied]
  unscaled: [embeddings=unscaled]
  untied: [embeddings=untied]
