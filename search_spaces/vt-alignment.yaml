about: λ_d, the weight of VT's discriminators.
method: vt
vt.domain_weight: [0, 0.01, 0.03, 0.1, 0.3, 1]
