_target_: headcount.model.mixers.Windowed
radius: 3
