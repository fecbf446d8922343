question: Why 8 heads, and not 4 or 16?
base: [data=multi30k, model=tiny]
baseline: 4 heads
seeds: [1, 2, 3, 4, 5]
arms:
  1 head: [model.heads=1]
  2 heads: [model.heads=2]
  4 heads: [model.heads=4]
  8 heads: [model.heads=8]
  16 heads: [model.heads=16]
  32 heads: [model.heads=32]
published:
  source: Vaswani et al. 2017, Table 3 (base model, WMT14 development set)
  bleu: {1 head: 24.9, 4 heads: 25.5, 8 heads: 25.8, 16 heads: 25.8, 32 heads: 25.4}
