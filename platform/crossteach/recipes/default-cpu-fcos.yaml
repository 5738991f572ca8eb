# FCOS learns more slowly than YOLO. With its first layers fixed, a longer burn-in costs little more.
burn_in:
  steps: 2000
  freeze_stride: 4
