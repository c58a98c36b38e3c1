# Logit adjustment on ColoredMNIST's inferred groups, over ten seeds.
data: {name: colored_mnist, train_size: 20000}
groups: inferred
model: {name: mlp}
methods: [inferred]
grid: {width: [160, 640]}
seeds: 10
