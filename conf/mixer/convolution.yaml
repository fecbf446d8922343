_target_: headcount.model.mixers.Convolution
kernel: 3
