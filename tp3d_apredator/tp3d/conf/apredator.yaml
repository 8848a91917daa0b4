# A whole config, for a script that builds torch-points3d's Trainer itself.
defaults:
  - models: registration/apredator
  - data: registration/mbes_simulated
  - training: apredator
  - _self_
model_name: APredator
debugging: {}
update_lr_scheduler_on: on_epoch
