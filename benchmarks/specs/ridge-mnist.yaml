# Ridge Rider on MNIST, with and without SGD afterwards, each against a baseline: a few minutes on two cores.
problem: {name: mnist}
ridge: {rides: 2, finish_steps: 8000, finish_lr: 0.3, finish_decay: true}
methods:
  ridges then SGD: {method: ridge_rider}
  SGD alone: {method: gradient_descent, start_noise: 0.001}
  ridges alone:
    method: ridge_rider
    init_variance: 1
    lanczos_steps: 20
    ride_steps: 400
    step_size: 0.3
    step_decay: true
    resample: true
    follow: most_negative
    tracking_products: 4
    stop_on_flat: false
    finish_at: never
  random directions alone:
    method: random_directions
    init_variance: 1
    ride_steps: 400
    step_size: 0.3
    step_decay: true
    resample: true
    finish_at: never
seeds: 3
