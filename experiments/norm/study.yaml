question: Pre- or post-norm, and does either need warm-up?
# The recipe's small initial weights would rescue post-norm by themselves (Nguyen and Salazar 2019).
base: [data=multi30k, model=tiny, optimizer=adam, init=xavier, "diagnostics=[gradients]"]
baseline: post-norm with warm-up
seeds: [1, 2, 3, 4, 5]
arms:
  post-norm with warm-up: [norm=post, schedule.warmup=0.1]
  post-norm without: [norm=post, schedule.warmup=0]
  pre-norm with warm-up: [norm=pre, schedule.warmup=0.1]
  pre-norm without: [norm=pre, schedule.warmup=0]
choose:
  optimizer.lr: [0.0005, 0.001, 0.002, 0.004, 0.008]
