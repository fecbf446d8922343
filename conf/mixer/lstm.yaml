_target_: headcount.model.mixers.Lstm
width: 0.55 # as a share of d_model; this gives about as many weights as attention has
