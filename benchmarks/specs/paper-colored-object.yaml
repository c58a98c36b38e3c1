# The SparseIRM paper's ColoredObject table, with a full ResNet-18 for 75 epochs: an estimated 80 core-hours.
data: {name: colored_object, folder: coco}
model: {name: resnet, width: 64}
train: {schedule: paper, steps: 675, batch_size: 500, optimizer: sgd, lr: 0.01, warmup_steps: 68}
methods:
  erm: {}
  irm: {}
  bayesian_irm: {scale_noise: 0.15}
  mrm: {steps: 2025, prune_steps: 675}
  sparse_irm: {}
  rex: {}
  mrm_rex: {steps: 2025, prune_steps: 675}
  sparse_rex: {}
  oracle: {}
seeds: 3
