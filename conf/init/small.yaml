_target_: headcount.model.initialisation.Small
