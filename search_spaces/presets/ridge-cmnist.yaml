# Ridge Rider on ColoredMNIST, with the paper's 50,000 rows: a few minutes on one core.
data: {name: colored_mnist, train_size: 50000}
model: {name: mlp, width: 128}
methods: [ridge_rider]
seeds: 5
