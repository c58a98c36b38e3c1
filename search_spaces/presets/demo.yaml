# ERM, IRM and SparseIRM on ColoredDigits, at three widths: no download, a few minutes on two cores.
data: {name: colored_digits}
model: {name: mlp}
methods: [erm, irm, sparse_irm]
grid: {width: [64, 128, 256]}
seeds: 4
