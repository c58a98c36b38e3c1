# The search that tuned the balanced schedule, with an equally long one for dense IRM: ten minutes on two cores.
data: {name: colored_mnist, train_size: 20000, test_size: 1} # Tuning needs no test set.
model: {name: mlp, width: 160}
train: {schedule: balanced, eval_every: 20, select_from: 0}
methods:
  irm: {steps: 220, warmup_steps: 100, eval_from: 100}
  sparse_irm: {eval_from: 252}
seeds: [100]
search:
  trials: 12
  prune: median
  seeds: 3
  space:
    risk_balance: {uniform: [0, 4]}
    lr: {log: [7e-4, 2.5e-3]}
    l2: {log: [2e-4, 1.5e-3]}
    keep: {log: [0.08, 0.25]}
