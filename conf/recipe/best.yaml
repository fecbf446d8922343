# @package _global_
# The highest validation BLEU on Multi30k that ten minutes of two cores gave.
defaults:
  - override /model: small
  - override /positions: rotary
  - override /activation: swiglu
  - override /init: normal

batch_tokens: 4096
label_smoothing: 0.15
model:
  dropout: 0.25
optimizer:
  lr: 0.007
  weight_decay: 0.3
trainer:
  max_epochs: 19
search:
  beam: 8
  alpha: 1.4
