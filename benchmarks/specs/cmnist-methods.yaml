# Every method on ColoredMNIST at width 160, with a probe for colour in the representation: ten minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp, width: 160}
train: {schedule: balanced, eval_every: 10, probe: true, select_from: 0}
methods:
  erm: &plain {steps: 220, lr: 1.3e-3, l2: 8.7e-4}
  irm: &dense {<<: *plain, warmup_steps: 100, risk_balance: 2.0} # Best in cmnist-recipe.
  rex: {<<: *dense, risk_balance: 0}
  bayesian_irm: *dense
  fishr: {<<: *dense, risk_balance: 0, penalty_optimizer: adam, penalty_lr: 5e-5, variance_decay: 0.5}
  group_dro: {<<: *plain, dro_groups: false}
  mrm: {<<: *dense, steps: 600, prune_steps: 160, prune_lr: 0.03, prune_keep: null}
  sparse_irm: {}
  paper_irm: {method: irm, schedule: paper, eval_every: 50}
  paper_sparse_irm: {method: sparse_irm, schedule: paper, eval_every: 50}
  oracle: *plain
seeds: [21, 22, 23]
