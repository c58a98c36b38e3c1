# Compare two values of risk_balance for the balanced schedule, on validation rows alone: ten minutes on two cores.
data: {name: colored_mnist, train_size: 20000, test_size: 1} # Tuning needs no test set.
model: {name: mlp, width: 640}
train: {schedule: balanced, eval_every: 40, select_from: 0}
methods:
  irm: {steps: 220, warmup_steps: 100, eval_from: 100, lr: 9e-4, l2: 8.7e-4}
  sparse_irm: {eval_from: 252, lr: 8.2e-4, keep: 0.18}
grid: {risk_balance: [1.8, 2.5]}
seeds: [100, 101]
rule: last
