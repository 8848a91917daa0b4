# @package _global_
training:
  epochs: 31  # torch-points3d runs one fewer
  batch_size: 1
  shuffle: false  # every pair is new
  num_workers: 0
  cuda: 0
  optim:
    grad_clip: -1  # the model clips by norm
    optimizer:
      class: AdamW
      params: {lr: 0.002}
    lr_scheduler:
      class: ExponentialLR
      params: {gamma: 0.9}
  weight_name: latest
  checkpoint_dir: ""
  wandb: {log: false, public: false, entity: "", project: apredator, notes: null, name: null, config: {}}
  tensorboard: {log: false}

visualization: {activate: false, format: [], num_samples_per_epoch: 0, deterministic: true, saved_keys: {}}
