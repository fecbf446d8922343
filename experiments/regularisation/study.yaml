question: What do dropout and label smoothing buy?
base: [data=multi30k, model=tiny]
baseline: both
seeds: [1, 2, 3]
arms:
  both: []
  no dropout: [model.dropout=0.0]
  no label smoothing: [label_smoothing=0.0]
published:
  source: Vaswani et al. 2017, Table 3 (base model, WMT14 development set)
  bleu: {both: 25.8, no dropout: 24.6, no label smoothing: 25.3}
  perplexity: {both: 4.92, no dropout: 5.77, no label smoothing: 4.67}
