# SparseIRM against dense IRM on ColoredMNIST, each with its own search at each width: half an hour on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {schedule: balanced, eval_every: 10, select_from: 0}
methods:
  irm: {steps: 220, warmup_steps: 100, eval_from: 100, risk_balance: 2.0, l2: 8.7e-4} # Best in cmnist-recipe.
  sparse_irm: {eval_from: 252, risk_balance: 3.2}
grid: {width: [160, 390, 640]}
seeds: [21, 22, 23]
search:
  trials: 6
  prune: median
  space:
    lr: {log: [6e-4, 1.8e-3]}
    keep: {log: [0.1, 0.25]}
