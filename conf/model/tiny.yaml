layers: 4
d_model: 128
d_ff: 256
heads: 4
