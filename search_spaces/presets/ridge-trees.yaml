# Ridge Rider against three baselines at exploring random binary trees, 20 of each depth: minutes on two cores.
problem: {name: binary_tree}
ridge: {rides: 100}
methods: [ridge_rider, gradient_descent, gradient_descent_from_saddle, random_directions]
grid: {depth: [4, 6, 8, 10]}
seeds: 20
rule: most_solutions
