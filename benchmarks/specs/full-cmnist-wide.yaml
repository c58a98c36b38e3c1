# IRM against SparseIRM on FullColoredMNIST at width 640, each with its own search: about an hour on two cores.
data: {name: full_colored_mnist, train_size: 20000}
model: {name: mlp}
train:
  schedule: balanced
  eval_every: 20
  select_from: 0
  penalty_weight: 3000
  penalty_optimizer: adam
methods:
  irm: {steps: 200, warmup_steps: 80, eval_from: 80, risk_balance: 0}
  sparse_irm: {warmup_steps: 252, eval_from: 252, risk_balance: -1}
grid: {width: [640]}
seeds: [41, 42, 43]
search:
  trials: 10
  prune: median
  space:
    lr: {log: [6e-4, 4e-3]}
    l2: {log: [2e-4, 2e-3]}
    penalty_lr: {log: [4e-4, 4e-3]}
    keep: {log: [15000, 80000]}
