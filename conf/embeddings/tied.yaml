_target_: headcount.model.embeddings.Tied
scale: true
