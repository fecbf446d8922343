_target_: headcount.model.positions.Positions
