# @package _global_
# Most of the quality in a few minutes of one core.
batch_tokens: 2048
label_smoothing: 0.1
model:
  dropout: 0.15
trainer:
  max_epochs: 10
