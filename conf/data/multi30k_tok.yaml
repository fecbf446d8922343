# Multi30k, lowercased and Moses-tokenised, as in published results. Not comparable with cased BLEU.
defaults:
  - multi30k
  - _self_

name: multi30k_tok
bleu_tokenize: none
