about: The weights of HT's two target losses.
method: ht
ht.uhl_weight: {low: 0.02, high: 2, log: true}
ht.target_weight: {low: 0.05, high: 2, log: true}
