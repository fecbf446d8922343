_target_: headcount.training.optimizers.AdamW
lr: 0.004
betas: [0.9, 0.98]
eps: 1.0e-9
weight_decay: 0.1
