about: VT, YOLOv5-L, Sim10k → Cityscapes, cars
extends: [vt-yolov5, cityscapes-cars]
images: {source: 6136, source_val: 684}
burn_in.steps: 19150  # 50 epochs
adapt.steps: 19150
