# CIFARMNIST with a ResNet-18 at an eighth of its usual width, for ten epochs: fifteen minutes on two cores.
data: {name: cifar_mnist}
model: {name: resnet, width: 8}
methods: [erm, irm, sparse_irm, oracle]
seeds: 3
