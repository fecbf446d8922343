_target_: headcount.model.initialisation.Normal
std: 0.02
