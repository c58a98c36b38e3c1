# MNIST by ridges alone, each row one change from the one before, and random directions: about 10 minutes on one core.
problem: {name: mnist, init_variance: 1}
ridge:
  rides: 1
  lanczos_steps: 20
  step_decay: true
  resample: true
  follow: most_negative
  stop_on_flat: false
  finish_at: never
methods:
  8 products: {method: ridge_rider, tracking_products: 8, batch_size: 128, step_size: 0.3, ride_steps: 400}
  4 products: {method: ridge_rider, tracking_products: 4, batch_size: 128, step_size: 0.3, ride_steps: 400}
  2 products: {method: ridge_rider, tracking_products: 2, batch_size: 128, step_size: 0.3, ride_steps: 400}
  larger batches: {method: ridge_rider, tracking_products: 2, batch_size: 1024, step_size: 0.3, ride_steps: 400}
  longer steps: {method: ridge_rider, tracking_products: 2, batch_size: 1024, step_size: 0.6, ride_steps: 400}
  more steps: {method: ridge_rider, tracking_products: 2, batch_size: 1024, step_size: 0.6, ride_steps: 2000}
  random directions: {method: random_directions, batch_size: 1024, step_size: 2.4, ride_steps: 2000}
  random and shorter: {method: random_directions, batch_size: 1024, step_size: 1.2, ride_steps: 2000}
seeds: 3
