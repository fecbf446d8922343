# Multi30k, cased and untokenised.
name: multi30k
source: en
target: de
vocab_size: 5000
