"""Limits on what a user may ask for. Lengths are in subword pieces."""

MAX_TRAIN_PIECES = 256
MAX_INPUT_PIECES = 1024
# The longest permitted output, with its end token. Learned position tables cover it.
MAX_POSITIONS = 2048
MAX_BEAM = 1024
