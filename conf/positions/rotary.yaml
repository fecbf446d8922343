_target_: headcount.model.positions.Rotary
base: 10000.0
