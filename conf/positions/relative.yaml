_target_: headcount.model.positions.Relative
buckets: 32
max_distance: 128
