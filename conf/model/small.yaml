layers: 4
decoder_layers: 3
d_model: 192
d_ff: 384
heads: 6
