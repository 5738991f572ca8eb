extends: [paper]
method: ht
detector: fcos
model: {backbone: vgg16.tv_in1k, width: 256}
fcos: {levels: 5, tower_convs: 4, first_range: 64, center_radius: 0}
data: {size: 1333, short_side: 800, zoom: [0.8, 1], batch: 8, source_view: both, hold_out: 0}
ht: {uhl_weight: 1, target_weight: 1}
optimizer: {name: sgd, weight_decay: 1.0e-4, clip_value: 1}
burn_in: {steps: 10000, lr: 0.005, final_lr: 1, warmup: 0.1}
adapt: {steps: 30000, lr: 0.005, final_lr: 1, ramp: 0.3333}
variants:
  # The paper's ablation: each adds one part to the one before, and the recipe itself is the last, HW.
  baseline: {fcos.class_loss: focal, ht: {selection: rank, beta: 1, uhl_weight: 0}}
  shl: {ht: {selection: rank, beta: 1, uhl_weight: 0}}
  uhl: {ht: {selection: rank, beta: 1}}
  hm-rank: {ht.selection: rank}
  beta-0: {ht.beta: 0}
  beta-0.25: {ht.beta: 0.25}
  beta-0.75: {ht.beta: 0.75}
  beta-1: {ht.beta: 1}
  printed: {ht: {weight_sign: printed, weight_classes: true}}
  release: {burn_in.lr: 0.008, adapt.lr: 0.008}
