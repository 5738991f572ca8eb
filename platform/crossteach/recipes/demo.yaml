# A small network from scratch, so that the demo downloads nothing.
model:
  backbone: test_resnet
  pretrained: false
  width: 32
data:
  size: 96
  batch: 8
burn_in:
  steps: 200
  lr: 2.0e-3
adapt:
  steps: 120
  lr: 1.0e-3
