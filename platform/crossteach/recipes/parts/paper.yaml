# What every paper recipe shares: none of the defaults that crossteach adds to the papers.
deliver: final
data: {zoom: [1, 1]}
strong: {blur_sigma: 2.0, erase_area: 0.2}
adapt: {batch_norm: separate, target_turn: 0, target_zoom: 1, invert: false, ema: 0.9996, warmup: 0, ramp: 0}
run: {log_every: 50, checkpoint_every: 1000, evaluate_every: 2000}
variants:
  source-only: {method: source-only}
  oracle: {method: oracle, oracle.with_source: false}
