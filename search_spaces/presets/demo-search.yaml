# Tune IRM and SparseIRM on ColoredDigits with Optuna: no download, a few minutes on two cores.
data: {name: colored_digits}
model: {name: mlp}
train: {steps: 400, warmup_steps: 0.375}
methods: [irm, sparse_irm]
grid: {width: [96]}
seeds: 3
search:
  trials: 16
  space:
    keep: {log: [0.05, 0.5]}
    penalty_weight: {log: [1e2, 1e5]}
    lr: {log: [1e-3, 1e-2]}
