# @package _global_
models:
  APredator: &compact
    class: apredator.APredatorModel
    conv_type: MESSAGE_PASSING
    preset: compact  # a recipe of `apredator train`, for its network and its losses
    config_version: 3
    network: {}  # fields of APredatorConfig to change
    weights: null  # a folder to start from, or `shipped`
    seed: 0
  Predator:
    <<: *compact
    network: {anisotropic_blocks: 0}
  APredatorPaper:
    <<: *compact
    preset: dotson
  PredatorPaper:
    <<: *compact
    preset: dotson
    network: {anisotropic_blocks: 0}

# torch-points3d's own training configs publish every run.
training:
  wandb: {log: false, public: false}
