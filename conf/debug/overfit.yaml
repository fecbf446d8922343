# @package _global_
# One batch again and again. A working model takes the training loss to nearly zero.
batch_tokens: 512
label_smoothing: 0.0
model:
  dropout: 0.0
trainer:
  max_steps: 200
  one_batch: true
