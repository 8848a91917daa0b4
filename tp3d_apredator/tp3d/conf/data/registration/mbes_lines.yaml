# @package data
defaults: [registration/mbes_simulated@_here_, _self_]
dataroot: ???  # a folder of survey lines
reads_dataroot: true
