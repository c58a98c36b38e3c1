# Methods that need no environments or groups, on a folder bar/train|test/CLASS, with frozen DINOv2 features.
data: {name: images, folder: bar, backbone: facebook/dinov2-small}
model: {name: mlp, depth: 0}
train: {steps: 150, lr: 3e-3, l2: 0.03, eval_every: 0.1}
methods:
  linear: {}
  erm: {}
  balanced: {method: erm, balance: classes}
  jtt: {jtt_steps: 5}
  xrm: {}
rule: train_domain
seeds: [11, 12, 13, 14, 15]
