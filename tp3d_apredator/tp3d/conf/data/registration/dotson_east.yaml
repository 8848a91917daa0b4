# @package data
defaults: [registration/mbes_simulated@_here_, _self_]
dataroot: ???  # the folder that holds train, val and test
reads_dataroot: true
procedural_terrains: 0
pairs_per_epoch: ${oc.select:smoke.pairs,36300}
validation_pairs: ${oc.select:smoke.pairs,500}
