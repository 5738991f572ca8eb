about: HT, FCOS on VGG16, Cityscapes → Foggy Cityscapes
extends: [ht, foggy]
ap_rule: voc07
