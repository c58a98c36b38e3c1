# The 240 settings of IRM whose curves benchmarks/search.py replays.
data: {name: colored_mnist, train_size: 20000, val_size: 2000, test_size: 2000}
model: {name: mlp, width: 32}
train: {schedule: early_freeze, steps: 200, batch_size: 500, eval_every: 10, eval_train_rows: 100}
methods: [irm]
grid:
  lr: [5e-4, 1e-3, 2e-3, 4e-3, 1e-2]
  l2: [1e-4, 1e-3, 3e-3, 1e-2]
  warmup_steps: [20, 40, 80]
  penalty_weight: [1e1, 1e2, 1e3, 1e4]
seeds: [10000, 10001, 10002, 0, 1, 2]
checkpoints: {retain: none}
