# @package _global_
# A short run that lists the operators in which its updates spend their time.
trainer:
  max_steps: 20
  profile: true
search:
  beam: 1
