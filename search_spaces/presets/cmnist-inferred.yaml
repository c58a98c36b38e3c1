# ERM, SparseIRM and logit adjustment on ColoredMNIST, with no shifted rows: five minutes on two cores.
data: {name: colored_mnist, train_size: 20000}
groups: inferred
model: {name: mlp}
methods: [erm, sparse_irm, inferred]
grid: {width: [160, 640]}
seeds: 3
