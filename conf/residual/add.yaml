_target_: headcount.model.residual.Add
