question: Is it the number of heads or their size that matters?
base: [data=multi30k, model=tiny]
baseline: 4 heads of 32
seeds: [1, 2, 3]
arms:
  4 heads of 32: []
  1 head of 32: [model.heads=1, model.d_k=32, model.d_v=32]
  8 heads of 32: [model.heads=8, model.d_k=32, model.d_v=32]
  4 heads with keys of 8: [model.d_k=8]
  1 head at width 256: [model.d_model=256, model.d_ff=512, model.heads=1]
  4 heads at width 256: [model.d_model=256, model.d_ff=512, model.heads=4]
  16 heads at width 256: [model.d_model=256, model.d_ff=512, model.heads=16]
