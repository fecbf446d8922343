_target_: headcount.model.scores.Additive
