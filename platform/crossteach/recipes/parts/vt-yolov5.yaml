extends: [vt]
detector: yolov5
ap_rule: yolov5
model.weights: yolov5lu.pt
yolov5: {gain: 16, object_gain: null, class_gain: null}
data.size: 640
strong: {jitter: 1, jitter_strength: 0.5, hue: 0.5, grey: 0, blur: 1, erase: [0.5], erase_area: 0.33}
optimizer: {name: nesterov, momentum: 0.937, weight_decay: 5.0e-4, clip_norm: 10}
burn_in: {lr: 1.0e-4, schedule: linear, final_lr: 0.01, warmup: 0}
adapt: {lr: 1.0e-4, schedule: linear, final_lr: 0.01}
variants:
  # The paper's ablation. Its "AT" on YOLOv5 is VT with neither of its two parts.
  at: {vt.caps: false, vt.instance: false}
  instance: {vt.caps: false, vt.saliency: false}
  saliency: {vt.caps: false}
  caps: {vt.instance: false}
  no-consensus: {vt.consensus: false}
  release:
    vt: {bins: 10, edge: left}
    data: {flip: 0, source_view: weak}
    burn_in.lr: 5.0e-5
    adapt.lr: 5.0e-5
