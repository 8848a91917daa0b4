# @package data
task: registration
class: mbes.MBESDataset
dataroot: .
reads_dataroot: false  # true adds the terrain grids in `dataroot`
procedural_terrains: ${oc.select:smoke.terrains,12}
pairs_per_epoch: ${oc.select:smoke.pairs,1000}
validation_pairs: ${oc.select:smoke.pairs,60}
seed: 0
