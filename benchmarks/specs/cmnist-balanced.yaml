# SparseIRM (balanced schedule) against tuned dense IRM on ColoredMNIST, at three widths: ten minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {schedule: balanced, eval_every: 10, select_from: 0}
methods:
  irm: {steps: 220, warmup_steps: 100, eval_from: 100, lr: 9e-4, l2: 8.7e-4}
  sparse_irm: {eval_from: 252}
grid: {width: [160, 390, 640]}
seeds: [31, 32, 33]
