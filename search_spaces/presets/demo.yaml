# ERM, IRM and SparseIRM against width on ColoredDigits: no download, a few minutes on two cores.
data: {name: colored_digits}
model: {name: mlp}
train: {steps: 400, lr: 3e-3, warmup_steps: 0.375, keep: 4000}
methods: [erm, irm, sparse_irm]
grid: {width: [32, 64, 128]}
seeds: 3
