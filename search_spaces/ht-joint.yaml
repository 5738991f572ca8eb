about: HT's β and weights, with the learning and EMA rates.
method: ht
detector: fcos
ht.beta: {low: 0, high: 1}
ht.top: {low: 0.005, high: 0.05, log: true}
ht.uhl_weight: {low: 0.02, high: 2, log: true}
ht.target_weight: {low: 0.05, high: 2, log: true}
adapt.lr: {low: 1.0e-4, high: 1.5e-3, log: true}
adapt.ema: [0.98, 0.99, 0.996, 0.999]
