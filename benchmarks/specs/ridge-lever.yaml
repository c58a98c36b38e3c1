# Zero-shot coordination in the lever game, scored by pairing 50 independent runs: a minute or two.
problem: {name: lever_game}
methods: [ridge_rider, gradient_descent]
seeds: 50
