# MRM with REx under the paper's schedule, without and with a budget of weights.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp, width: 64}
train: {schedule: paper, warmup_steps: 200, steps: 4500, eval_every: 50, select_from: 0, prune_steps: 1500, prune_lr: 0.01}
methods:
  no_budget: {method: mrm_rex, prune_keep: null}
  budget: {method: mrm_rex, prune_keep: 0.5}
seeds: [51, 52, 53]
