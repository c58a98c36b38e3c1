# Tune IRM and SparseIRM on ColoredMNIST with the same number of trials each: a few hours on two cores, by estimate.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {schedule: early_freeze, steps: 600, warmup_steps: 0.25}
methods: [irm, sparse_irm]
grid: {width: [160, 390]}
seeds: 3
search:
  trials: 20
  space:
    keep: {log: [0.02, 0.5]}
    penalty_weight: {log: [1e2, 1e5]}
    lr: {log: [4e-4, 4e-3]}
