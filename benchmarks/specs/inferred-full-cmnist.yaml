# Logit adjustment on FullColoredMNIST's inferred groups.
data: {name: full_colored_mnist, train_size: 20000}
groups: inferred
model: {name: mlp}
methods: [inferred]
grid: {width: [640]}
seeds: 3
