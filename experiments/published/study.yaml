question: Does recipe=best reach the published Multi30k score?
base: [data=multi30k_tok]
seeds: [1, 2, 3]
arms:
  best: [recipe=best]
published:
  source: Wu et al. 2021 (Transformer-Tiny, Multi30k test2016, tokenised BLEU, one run)
  bleu: {best: 41.02}
