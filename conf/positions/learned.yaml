_target_: headcount.model.positions.Learned
