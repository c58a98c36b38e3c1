# Logit adjustment on ColoredMNIST's inferred groups, with 50,000 training rows.
data: {name: colored_mnist, train_size: 50000}
groups: inferred
model: {name: mlp}
methods: [inferred]
grid: {width: [640]}
seeds: 10
