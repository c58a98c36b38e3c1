# ColoredObject from a COCO folder, with the network of cifar-mnist: an estimated fifteen minutes on two cores.
data: {name: colored_object, folder: coco}
model: {name: resnet, width: 8}
methods: [erm, irm, sparse_irm, oracle]
seeds: 3
