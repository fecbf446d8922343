_target_: headcount.model.feed_forward.Relu
