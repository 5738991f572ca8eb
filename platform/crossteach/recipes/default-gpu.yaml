# What changes from the CPU's defaults when a run has GPUs.
model:
  backbone: resnet50.a1_in1k
  width: 128
fcos:
  levels: 5
  tower_convs: 4
  first_range: 64
data:
  size: 640
  batch: 16
strong:
  blur_sigma: 2.0
burn_in:
  steps: 4000
  lr: 5.0e-4
adapt:
  steps: 6000
  lr: 2.5e-4
run:
  log_every: 50
  checkpoint_every: 1000
  evaluate_every: 1000
rcnn:
  strides: [4, 8, 16, 32, 64]
  anchors: [32, 64, 128, 256, 512]
  proposals: 1000
  regions: 256
  hidden: 1024
aldi:
  block: 32
