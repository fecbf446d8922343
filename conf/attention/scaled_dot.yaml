_target_: headcount.model.scores.ScaledDot
