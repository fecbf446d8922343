_target_: headcount.training.schedules.Linear
warmup: 0.1 # a share of the budget, or from 1 up a number of updates
