# @package _global_
defaults: [apredator, _self_]
training:
  epochs: 11
  optim:
    optimizer:
      class: SGD
      params: {lr: 0.005, momentum: 0.98}
    lr_scheduler:
      params: {gamma: 0.95}
