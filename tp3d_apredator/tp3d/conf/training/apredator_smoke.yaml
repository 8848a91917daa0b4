# @package _global_
defaults: [apredator, _self_]
training:
  epochs: 3
smoke: {terrains: 1, pairs: 5}  # read by the data configs, which are merged later
