layers: 6
d_model: 1024
d_ff: 4096
heads: 16
