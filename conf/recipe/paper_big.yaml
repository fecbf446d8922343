# @package _global_
# The paper's big model: the last row of its Table 3, and section 6.1.
defaults:
  - paper
  - override /model: big
  - _self_

model:
  dropout: 0.3
schedule:
  warmup: 4000
trainer:
  max_steps: 300000
averaging:
  checkpoints: 20
  interval: 0.002 # ten minutes of the paper's three and a half days
