about: CAPS's δ_t, δ_0, bins, α_t and annealing β.
method: vt
pseudo.candidate_threshold: {low: 0.05, high: 0.35}
pseudo.threshold: {low: 0.3, high: 0.85}
vt.bins: [10, 20, 40]
vt.alpha: [0.99, 0.999, 0.9999]
vt.beta_start: {low: 0.1, high: 1}
vt.beta_end: {low: 0.01, high: 0.1, log: true}
