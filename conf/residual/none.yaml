_target_: headcount.model.residual.Replace
