# ERM, IRM and SparseIRM against width on ColoredDigits: no download, a few minutes on two cores.
data: {name: colored_digits}
model: {name: mlp}
train: {steps: 500, lr: 3e-3, l2: 2e-3, warmup_steps: 0.5, ramp_end: 0.25, keep: 5000}
methods: [erm, irm, sparse_irm]
grid: {width: [32, 64, 128]}
seeds: 3
