about: VT, YOLOv5-L, KITTI → Cityscapes, cars and people
extends: [vt-yolov5, cityscapes-cars]
classes: {pedestrian: person, person: person}
images: {source: 4717, source_val: 520}
burn_in.steps: 14700  # 50 epochs
adapt.steps: 14700
