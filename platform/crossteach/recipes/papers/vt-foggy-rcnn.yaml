about: VT, Faster R-CNN on VGG16, Cityscapes → Foggy Cityscapes
extends: [vt, foggy]
detector: faster-rcnn
model: {backbone: vgg16_bn, pretrained: false}
rcnn: {strides: [32], anchors: [32, 64, 128, 256, 512], proposals: 2000, regions: 512, hidden: 1024}
data: {size: 1333, short_side: 600, source_view: both}
optimizer: {name: sgd, weight_decay: 1.0e-4}
burn_in: {steps: 20000, lr: 0.04, final_lr: 1, warmup: 0.05}
adapt: {steps: 80000, lr: 0.04, final_lr: 1}
variants:
  at: {method: at}
