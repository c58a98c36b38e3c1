# MRM with REx and a budget of weights, on ColoredMNIST at four widths: ten minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {schedule: averaged, steps: 1750, warmup_steps: 600, eval_every: 20, eval_from: 1590, penalty_weight: 7500, select_from: 0}
methods:
  mrm_rex: {prune_steps: 150, prune_lr: 0.03, prune_keep: 0.4}
grid: {width: [64, 160, 390, 640]}
seeds: [61, 62, 63]
