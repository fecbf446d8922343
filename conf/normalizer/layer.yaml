_target_: headcount.model.residual.LayerNorm
eps: 1.0e-5
