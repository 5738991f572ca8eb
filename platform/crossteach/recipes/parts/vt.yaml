extends: [paper]
method: vt
data.batch: 16
pseudo.threshold: 0.8
vt: {candidate_threshold: 0.2, alpha: 0.9999, align_burn_in: true}
