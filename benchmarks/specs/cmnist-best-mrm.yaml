# MRM with REx on ColoredMNIST, beside dense IRM with the same search: 40 minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {schedule: averaged, eval_every: 20, eval_from: 640, select_from: 0}
methods:
  mrm_rex: {steps: 1750, warmup_steps: 600, prune_steps: 150, prune_lr: 0.03, eval_from: 1590}
  irm: {}
grid: {width: [160, 640]}
seeds: [71, 72, 73, 74, 75, 76, 77, 78, 79, 80]
search:
  trials: 6
  prune: median
  space:
    lr: {log: [1.5e-3, 2.6e-3]}
    input_dropout: {uniform: [0.25, 0.4]}
    risk_balance: {uniform: [0.5, 1.2]}
    penalty_weight: {log: [3000, 15000]}
    penalty_lr: {log: [4e-4, 9e-4]}
    prune_keep: {log: [0.25, 0.5]}
