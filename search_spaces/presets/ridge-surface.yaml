# Ridge Rider and gradient descent on a 2-D surface whose deep minima gradient descent misses: seconds.
problem: {name: surface}
methods: [ridge_rider, gradient_descent]
seeds: 3
