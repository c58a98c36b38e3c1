# ERM, IRM, SparseIRM and the Oracle on FullColoredMNIST, at two widths: ten minutes on two cores.
data: {name: full_colored_mnist, train_size: 20000}
model: {name: mlp}
methods: [erm, irm, sparse_irm, oracle]
grid: {width: [160, 640]}
seeds: 3
