about: HT, FCOS on VGG16, Sim10k → Cityscapes, cars
extends: [ht, cityscapes-cars]
ap_rule: voc
images: {source: 10000}
