# SparseIRM on ColoredMNIST, with its budget and its penalty's weight searched by the worst inferred group.
data: {name: colored_mnist, train_size: 20000}
groups: inferred
model: {name: mlp}
train: {eval_from: 0.6}
methods:
  sparse_irm: {}
  # With this balance, the use of colour falls through zero, and the rule picks a step near there.
  sparse_irm_rex: {steps: 900, warmup_steps: 600, penalty_lr: 5e-4, risk_balance: 1.6, select_from: 700}
grid: {width: [160]}
seeds: 10
search:
  trials: 12
  sampler: qmc
  space:
    keep: {choice: [0.25, 0.5, 0.75]}
    penalty_weight: {log: [1e-2, 1e6]}
