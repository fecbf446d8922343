question: Additive or dot-product attention, and why divide by √d_k?
# Xavier's weights give queries and keys the unit variance that the paper's footnote 4 assumes. The recipe's are smaller.
base: [data=multi30k, model=tiny, init=xavier, "diagnostics=[attention,memory]"]
baseline: attention=scaled_dot, model.heads=1
seeds: [1, 2, 3, 4, 5]
grid:
  attention: [scaled_dot, dot, additive]
  model.heads: [1, 8] # d_k is 128 or 16
