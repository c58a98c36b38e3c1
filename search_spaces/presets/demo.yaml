# ERM, IRM and SparseIRM against width on ColoredDigits: no download, a few minutes on two cores.
data: {name: colored_digits}
model: {name: mlp}
train: {steps: 500, lr: 3e-3, l2: 2.5e-3, warmup_steps: 0.5, ramp_end: 0.25, keep: 10000}
methods: [erm, irm, sparse_irm]
grid: {width: [64, 128, 256]}
seeds: 4
