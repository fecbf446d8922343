# A search over the training recipe with W&B Sweeps; see docs/wandb.md.
#   wandb sweep --project headcount experiments/sweeps/recipe.yaml
#   wandb agent ENTITY/headcount/SWEEP_ID
method: bayes # or random
metric:
  name: val/bleu
  goal: maximize
run_cap: 30
# Each name is an override of `headcount train`.
parameters:
  optimizer.lr: {distribution: log_uniform_values, min: 0.001, max: 0.03}
  schedule.warmup: {distribution: uniform, min: 0.02, max: 0.3}
  model.dropout: {values: [0.0, 0.1, 0.2]}
  norm: {values: [pre, post]}
command:
  - ${env}
  - headcount
  - train
  # Small enough to try on a laptop. For a real search, replace these with data=multi30k, say.
  - data=grammar
  - model=micro
  - batch_tokens=1024
  - trainer.max_steps=200
  - ${args_no_hyphens}
