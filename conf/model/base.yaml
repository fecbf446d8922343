layers: 6
d_model: 512
d_ff: 2048
heads: 8
