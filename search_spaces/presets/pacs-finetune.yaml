# Fine-tuning a ResNet-50 on a folder pacs/DOMAIN/CLASS, with DomainBed's default settings. It needs a GPU.
data: {name: images, folder: pacs, size: 128}
model: {name: pretrained, backbone: resnet50.a1_in1k}
train:
  schedule: early_freeze
  steps: 5000
  batch_size: 32
  lr: 5e-5
  l2: 0
  augment: domainbed
  freeze_batch_norm: true
  eval_every: 300
  eval_train_rows: 200
methods:
  erm: {}
  coral: {}
  swad: {swad_every: 100}
  sparse_irm: {warmup_steps: 500, penalty_weight: 100, keep: 0.9, mask_lr: 6e-3}
grid: {test_env: each}
nested: false
rule: train_domain
seeds: 3
