_target_: headcount.model.positions.Alibi
