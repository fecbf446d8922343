_target_: headcount.model.scores.Dot
