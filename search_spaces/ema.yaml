about: The teacher's EMA rate, for any method.
adapt.ema: [0.95, 0.98, 0.99, 0.996, 0.999, 0.9996]
