# The target repeats the source. One symbol is one piece.
name: copy
words: 20
min_length: 4
max_length: 12
