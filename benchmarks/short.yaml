# Runs of a few minutes on one thread, for the ablations and the pairs in docs/results.md.
data.size: 160
burn_in: {steps: 800, freeze_stride: 4}
adapt.steps: 400
run: {threads: 1, evaluate_every: 100}
