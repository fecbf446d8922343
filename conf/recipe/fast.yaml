# @package _global_
# Most of the quality in a few minutes of one core.
defaults:
  - override /init: normal

batch_tokens: 2048
label_smoothing: 0.1
model:
  dropout: 0.1
trainer:
  max_epochs: 8.5
search:
  beam: 6
  alpha: 1.4
