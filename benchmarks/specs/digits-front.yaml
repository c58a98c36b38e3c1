# SparseIRM's budget and penalty are searched with no shifted rows, and the front is trained again on fresh seeds.
data: colored_digits
model: {name: mlp, width: 64}
methods: [sparse_irm]
groups: inferred
seeds: 5
search:
  trials: 20
  minimize_weights: true
  space:
    keep: {log: [0.01, 0.9]}
    penalty_weight: {log: [1, 1e5]}
