_target_: headcount.model.attention.SelfAttention
