question: Which positional encoding?
base: [data=multi30k, model=tiny]
baseline: sinusoidal
seeds: [1, 2, 3, 4, 5]
arms:
  sinusoidal: [positions=sinusoidal]
  learned: [positions=learned]
  none: [positions=none]
  rotary: [positions=rotary]
  alibi: [positions=alibi]
  relative: [positions=relative]
published:
  source: Vaswani et al. 2017, Table 3 (base model, WMT14 development set)
  bleu: {sinusoidal: 25.8, learned: 25.7}
