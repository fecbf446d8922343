question: Are residual connections necessary?
base: [data=multi30k, model=tiny, "diagnostics=[clean_loss]"]
baseline: residual=add, model.layers=4
seeds: [1, 2, 3]
grid:
  residual: [add, none]
  model.layers: [1, 4]
