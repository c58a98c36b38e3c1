# A tree picks the model of the shape with no shifted rows, beside the same tree ranked by plain validation.
problem: {name: supervised, init_scale: 0.01, hessian_rows: 128}
groups: inferred
data:
  name: colored_digits
  digits: [0, 1]
  train_agreement: [1.0, 0.9]
  test_agreement: 0
  label_noise: 0.1
  train_size: 2000
  val_size: 1000
  test_size: 1000
model: {name: shallow_conv, width: 1}
ridge:
  rides: 12
  ridges: 6
  hessian: approximate
  ride_steps: 12
  step_size: 0.2
  residual: 0.05
  stop_on_flat: false
  finish_steps: 10
  finish_optimizer: sgd
  finish_lr: 0.1
methods:
  worst inferred group: {method: ridge_rider}
  plain validation: {method: ridge_rider, rank_by: train_domain}
seeds: 10
