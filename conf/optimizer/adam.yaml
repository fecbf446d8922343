_target_: headcount.training.optimizers.Adam
lr: 0.002
betas: [0.9, 0.98]
eps: 1.0e-9
