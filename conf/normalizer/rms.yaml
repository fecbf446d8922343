_target_: headcount.model.residual.RmsNorm
eps: 1.0e-5
