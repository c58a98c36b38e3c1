# DomainBed's protocol on a folder pacs/DOMAIN/CLASS, with frozen DINOv2 features: 828 trials.
data: {name: images, folder: pacs, backbone: facebook/dinov2-small}
methods:
  erm: {}
  irm: {}
  sparse_irm: {}
  coral: {}
  dann: {dann_width: 64}
  mixup: {}
  eqrm: {}
  swad: {}
  group_dro: {}
grid: {test_env: each}
nested: false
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
