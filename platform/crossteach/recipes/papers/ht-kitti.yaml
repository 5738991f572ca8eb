about: HT, FCOS on VGG16, KITTI → Cityscapes, cars
extends: [ht, cityscapes-cars]
ap_rule: voc
data.zoom: [0.5, 1]
images: {source: 7481}
