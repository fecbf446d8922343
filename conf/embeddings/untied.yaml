_target_: headcount.model.embeddings.Untied
scale: true
