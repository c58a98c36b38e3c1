# Zero-shot coordination in the lever game, by cross-play between 50 independent runs: under a minute.
problem: {name: lever_game}
methods: [ridge_rider, gradient_descent]
seeds: 50
