# ERM, IRM, SparseIRM and the Oracle on ColoredMNIST, at two widths: ten minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp}
methods: [erm, irm, sparse_irm, oracle]
grid: {width: [160, 640]}
seeds: 5
