# A small network from scratch, so that the demo downloads nothing.
method: ht
detector: fcos
model:
  backbone: resnet10t
  pretrained: false
  width: 32
fcos:
  first_range: 64
data:
  size: 96
  batch: 8
burn_in:
  steps: 250
  lr: 2.0e-3
adapt:
  steps: 350
  lr: 1.0e-3
