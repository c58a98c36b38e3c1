# The other methods on ColoredMNIST at width 160, with the search budget of cmnist-best: half an hour on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp, width: 160}
train: {schedule: averaged, eval_every: 20, eval_from: 640, select_from: 0}
methods:
  irm: {}
  rex: {}
  sparse_irm: {}
  bayesian_irm: {}
  fishr: {}
  mrm: &mrm {steps: 1750, warmup_steps: 600, prune_steps: 150, prune_lr: 0.03, eval_from: 1590}
  mrm_rex: *mrm
  group_dro: {dro_groups: false}
  erm: {}
  oracle: {}
seeds: [61, 62, 63, 64, 65]
search:
  trials: 6
  prune: median
  space:
    lr: {log: [1.3e-3, 2.6e-3]}
    input_dropout: {uniform: [0.25, 0.4]}
    risk_balance: {uniform: [0.4, 1.6]}
    penalty_weight: {log: [1500, 30000]}
    penalty_lr: {log: [4e-4, 1.2e-3]}
    keep: {log: [0.25, 0.6]}
    prune_keep: {log: [0.25, 0.6]}
