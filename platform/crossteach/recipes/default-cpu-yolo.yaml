burn_in.freeze_stride: 4
