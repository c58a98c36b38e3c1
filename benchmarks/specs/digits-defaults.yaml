# The penalised and pruning methods with their defaults, on a narrow and a wide network: five minutes on two cores.
data: colored_digits
methods: [irm, rex, sparse_irm, mrm, mrm_rex]
grid: {width: [32, 160]}
seeds: 5
