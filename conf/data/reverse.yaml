# The target is the source backwards.
defaults:
  - copy
  - _self_

name: reverse
