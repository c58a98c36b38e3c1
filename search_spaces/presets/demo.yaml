# Find the shortcut in ColoredDigits, and beat it with no shifted rows: no download, a few minutes on two cores.
data: {name: colored_digits}
groups: inferred
model: {name: mlp}
methods:
  erm: {}
  irm: {}
  sparse_irm: {}
  inferred: {method: logit_adjustment}
grid: {width: [64, 128, 256]}
seeds: 4
