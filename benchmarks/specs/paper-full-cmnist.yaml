# The SparseIRM paper's FullColoredMNIST tables, at full size: an estimated 60 core-hours.
data: {name: full_colored_mnist}
model: {name: mlp}
train: {schedule: paper, warmup_steps: 200}
methods:
  erm: {}
  irm: {}
  mrm: {steps: 4500, prune_steps: 1500}
  sparse_irm: {}
  rex: {}
  mrm_rex: {steps: 4500, prune_steps: 1500}
  sparse_rex: {}
  oracle: {}
grid: {train_size: [20000, 50000], width: [64, 160, 390, 640]}
seeds: 3
