question: Where are several heads needed?
base: [data=multi30k, model=tiny]
baseline: 4 heads everywhere
seeds: [1, 2, 3]
arms:
  4 heads everywhere: []
  encoder with 1 head: [model.encoder.heads=1]
  decoder with 1 head: [model.decoder.heads=1]
  cross-attention with 1 head: [model.cross.heads=1]
  multi-query: [model.kv_heads=1]
