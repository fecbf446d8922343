_target_: headcount.training.schedules.InverseSqrt
warmup: 0.04 # the paper's 4,000 of 100,000; from 1 up, a number of updates
