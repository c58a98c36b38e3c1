# Our best recipe without MRM for ColoredMNIST, dense and sparse, beside IRM with the same search: 45 minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {schedule: averaged, eval_every: 20, eval_from: 640, select_from: 0}
methods: [irm, irm_rex, sparse_irm_rex]
grid: {width: [160, 640]}
seeds: [61, 62, 63, 64, 65, 66, 67, 68, 69, 70]
search:
  trials: 6
  prune: median
  space:
    lr: {log: [1.3e-3, 2.6e-3]}
    input_dropout: {uniform: [0.25, 0.4]}
    risk_balance: {uniform: [0.4, 1.6]}
    penalty_weight: {log: [700, 5000]}
    penalty_lr: {log: [4e-4, 1.2e-3]}
    rex_weight: {log: [2, 8]}
    keep: {log: [0.25, 0.6]}
