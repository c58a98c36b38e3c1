# Methods that need no environments or groups, on a folder bar/train|test/CLASS, with frozen DINOv2 features.
data: {name: images, folder: bar, backbone: facebook/dinov2-small}
train: {batch_size: null}
methods:
  linear: {}
  erm: {}
  balanced: {method: erm, balance: classes}
  jtt: {jtt_upweight: 20}
  xrm: {}
seeds: [11, 12, 13, 14, 15]
