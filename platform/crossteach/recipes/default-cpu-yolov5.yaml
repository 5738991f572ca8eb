# In a short run the boxes learn too slowly beside the scores.
yolov5: {gain: 32, object_gain: 0.2, class_gain: 0.06}
burn_in.freeze_stride: 4
