question: Does the paper's Table 3 hold?
# As in the paper, no checkpoints are averaged. Its figures are on newstest2013, which is the validation set here.
base: [data=wmt14, recipe=paper, averaging.checkpoints=1]
baseline: base
seeds: [1]
arms:
  base: []
  1 head: [model.heads=1]
  4 heads: [model.heads=4]
  16 heads: [model.heads=16]
  32 heads: [model.heads=32]
  d_k 16: [model.d_k=16]
  d_k 32: [model.d_k=32]
  2 layers: [model.layers=2]
  4 layers: [model.layers=4]
  8 layers: [model.layers=8]
  width 256: [model.d_model=256]
  width 1024: [model.d_model=1024]
  d_ff 1024: [model.d_ff=1024]
  d_ff 4096: [model.d_ff=4096]
  dropout 0: [model.dropout=0.0]
  dropout 0.2: [model.dropout=0.2]
  smoothing 0: [label_smoothing=0.0]
  smoothing 0.2: [label_smoothing=0.2]
  learned positions: [positions=learned]
  big: [recipe=paper_big]
published:
  source: Vaswani et al. 2017, Table 3 (newstest2013, tokenised BLEU)
  bleu:
    base: 25.8
    1 head: 24.9
    4 heads: 25.5
    16 heads: 25.8
    32 heads: 25.4
    d_k 16: 25.1
    d_k 32: 25.4
    2 layers: 23.7
    4 layers: 25.3
    8 layers: 25.5
    width 256: 24.5
    width 1024: 26.0
    d_ff 1024: 25.4
    d_ff 4096: 26.2
    dropout 0: 24.6
    dropout 0.2: 25.5
    smoothing 0: 25.3
    smoothing 0.2: 25.7
    learned positions: 25.7
    big: 26.4
  perplexity:
    base: 4.92
    1 head: 5.29
    4 heads: 5.00
    16 heads: 4.91
    32 heads: 5.01
    d_k 16: 5.16
    d_k 32: 5.01
    2 layers: 6.11
    4 layers: 5.19
    8 layers: 4.88
    width 256: 5.75
    width 1024: 4.66
    d_ff 1024: 5.12
    d_ff 4096: 4.75
    dropout 0: 5.77
    dropout 0.2: 4.95
    smoothing 0: 4.67
    smoothing 0.2: 5.47
    learned positions: 4.92
    big: 4.33
