# The 300 settings of IRM whose curves benchmarks/search.py replays: about 20 minutes on two cores.
data: {name: colored_mnist, train_size: 5000, val_size: 2000, test_size: 2000}
model: {name: mlp, width: 64}
train: {steps: 300, eval_every: 10}
methods: [irm]
grid:
  lr: [3e-4, 1e-3, 2e-3, 4e-3, 1e-2]
  l2: [1e-4, 1e-3, 3e-3, 1e-2]
  warmup_steps: [30, 60, 120]
  penalty_weight: [1e1, 1e2, 1e3, 1e4, 1e5]
seeds: [10000, 10001, 10002, 0, 1, 2]
checkpoints: {retain: none}
