question: Does the number of heads matter on a small generated language?
base: [data=grammar, model=micro, model.dropout=0.0, batch_tokens=1024, trainer.max_steps=300, search.beam=2]
baseline: 4 heads
seeds: [1, 2, 3]
arms:
  1 head: [model.heads=1]
  4 heads: [model.heads=4]
  16 heads: [model.heads=16]
