# @package _global_
# Sections 5 and 6.1 of the paper, for the base model.
defaults:
  - override /model: base
  - override /optimizer: adam
  - override /schedule: inverse_sqrt

batch_tokens: 25000
label_smoothing: 0.1
model:
  dropout: 0.1
optimizer:
  lr: ${peak_rate:${model.d_model},4000}
trainer:
  max_steps: 100000
averaging:
  checkpoints: 5
  interval: 0.015 # ten minutes of the paper's twelve hours
search:
  beam: 4
  length_penalty: gnmt
  alpha: 0.6
  max_ratio: 1.0
