_target_: headcount.model.initialisation.Xavier
