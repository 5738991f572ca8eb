about: The views, threshold and weight of bridge, with the learning and EMA rates.
method: bridge
bridge.restyle: {low: 0, high: 1}
bridge.zoom: {low: 1, high: 2}
pseudo.threshold: {low: 0.3, high: 0.85}
pseudo.weight: {low: 0.1, high: 2, log: true}
adapt.lr: {low: 1.0e-4, high: 1.5e-3, log: true}
adapt.ema: [0.98, 0.99, 0.996, 0.999]
