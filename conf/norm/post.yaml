_target_: headcount.model.residual.PostNorm
