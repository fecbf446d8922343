layers: 2
d_model: 64
d_ff: 128
heads: 4
