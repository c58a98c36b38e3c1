# The SparseIRM paper's CIFARMNIST table, with a full ResNet-18 for 50 epochs: an estimated 120 core-hours.
data: {name: cifar_mnist}
model: {name: resnet, width: 64}
train: {schedule: paper, steps: 500, batch_size: 500, optimizer: sgd, lr: 0.01, warmup_steps: 50}
methods:
  erm: {}
  irm: {}
  bayesian_irm: {scale_noise: 0.15}
  mrm: {steps: 1500, prune_steps: 500}
  sparse_irm: {}
  rex: {}
  mrm_rex: {steps: 1500, prune_steps: 500}
  sparse_rex: {}
  oracle: {}
seeds: 3
