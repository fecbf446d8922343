_target_: headcount.training.optimizers.Muon
lr: 0.006
momentum: 0.95
weight_decay: 0.2
# For the embeddings and vectors, which take AdamW steps.
betas: [0.9, 0.98]
eps: 1.0e-9
