# Logit adjustment on CIFARMNIST's inferred groups, with the network of the preset cifar-mnist.
data: {name: cifar_mnist}
groups: inferred
model: {name: resnet, width: 8}
methods: [inferred]
seeds: 3
