extends: [paper]
method: vt
data.batch: 16
pseudo: {threshold: 0.8, candidate_threshold: 0.2, ignore_doubtful: false, weight: 1}
vt: {alpha: 0.9999, align_burn_in: true}
