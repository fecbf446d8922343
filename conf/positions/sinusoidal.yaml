_target_: headcount.model.positions.Sinusoidal
base: 10000.0
