# DomainBed's protocol on a folder pacs/DOMAIN/CLASS, with frozen DINOv2 features: 828 trials.
data: {name: images, folder: pacs, backbone: facebook/dinov2-small}
model: {name: mlp, depth: 1, width: 64}
train: {steps: 240, batch_size: 64, lr_decay: cosine, eval_every: 0.125}
methods:
  erm: {}
  irm: {warmup_steps: 0.25, eval_from: 0.5}
  sparse_irm: {warmup_steps: 0.25, ramp_end: 0.2, eval_from: 0.5}
  coral: {}
  dann: {dann_width: 64}
  mixup: {}
  eqrm: {eval_from: last_change}
  swad: {}
  group_dro: {}
grid: {test_env: each}
rule: train_domain
seeds: 3
search:
  trials: 20
  sampler: random
  prune: false
  space:
    lr: {log: [2e-4, 5e-3]}
    l2: {log: [1e-5, 3e-2]}
    penalty_weight: {log: [0.1, 1e3]}
    keep: {log: [0.1, 0.8]}
    coral_weight: {log: [0.1, 10]}
    dann_weight: {log: [0.01, 100]}
    mixup_alpha: {log: [0.1, 10]}
    eqrm_quantile: {uniform: [0.5, 0.99]}
    dro_lr: {log: [1e-3, 0.1]}
