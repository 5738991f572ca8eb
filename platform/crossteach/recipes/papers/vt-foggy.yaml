about: VT, YOLOv5-L, Cityscapes → Foggy Cityscapes
extends: [vt-yolov5, foggy]
burn_in.steps: 9250  # 50 epochs
adapt.steps: 9250
