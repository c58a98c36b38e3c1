# Tune IRM and SparseIRM on ColoredDigits with no shifted rows: no download, a few minutes on two cores.
data: {name: colored_digits}
groups: inferred
model: {name: mlp}
methods: [irm, sparse_irm]
grid: {width: [96]}
seeds: 3
search:
  trials: 16
  space:
    keep: {log: [0.3, 0.9]}
    penalty_weight: {log: [1, 1e6]}
