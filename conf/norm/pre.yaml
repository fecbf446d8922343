_target_: headcount.model.residual.PreNorm
