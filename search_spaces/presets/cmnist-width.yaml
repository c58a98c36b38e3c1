# ERM, IRM, SparseIRM and the Oracle against width on ColoredMNIST: about two hours on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
train: {steps: 600, lr: 1e-3, warmup_steps: 0.25, keep: 0.25}
methods: [erm, irm, sparse_irm, oracle]
grid: {width: [160, 390, 640]}
seeds: 3
