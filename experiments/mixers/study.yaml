question: Why self-attention?
base: [data=multi30k, model=tiny]
baseline: attention
seeds: [1, 2, 3]
arms:
  attention: [mixer=attention]
  windowed: [mixer=windowed]
  convolution: [mixer=convolution]
  lstm: [mixer=lstm]
