# How often SparseIRM finds the five invariant features of a regression, by data size: five minutes on two cores.
data: {name: linear}
methods: [irm, sparse_irm]
grid: {train_size: [200, 400, 800], noise_features: [100, 1000]}
seeds: 10
rule: last
