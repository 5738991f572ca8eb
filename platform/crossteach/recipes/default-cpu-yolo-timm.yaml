# For a new neck and head on a timm backbone. A model from --weights has less to learn, and more to lose.
optimizer.name: muon
burn_in.lr: 2.0e-3
adapt.freeze_stride: 4
