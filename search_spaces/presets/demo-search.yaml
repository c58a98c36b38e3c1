# Tune IRM and SparseIRM on ColoredDigits with Optuna: no download, a few minutes on two cores.
data: {name: colored_digits}
model: {name: mlp}
methods: [irm, sparse_irm]
grid: {width: [96]}
seeds: 3
search:
  trials: 16
  space:
    keep: {log: [0.3, 0.9]}
    penalty_weight: {log: [1e3, 1e5]}
    lr: {log: [2e-3, 1e-2]}
