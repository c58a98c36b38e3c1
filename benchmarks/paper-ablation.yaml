# Why SparseIRM is behind dense IRM under the paper's schedule, one difference at a time.
data: {name: colored_mnist, train_size: 20000}
model: {name: mlp, width: 64}
train: {schedule: paper, warmup_steps: 200, eval_every: 50, select_from: 0}
methods:
  dense: {method: irm}
  paper: {method: sparse_irm}
  mask_lr: {method: sparse_irm, mask_lr: 0.06}
  temperature: {method: sparse_irm, final_temperature: 0.03}
  four_draws: {method: "ablation_methods:SeveralDraws"}
  ramp: {method: sparse_irm, ramp_start: 0.28, ramp_end: 0.6}
  late_penalty: {method: sparse_irm, warmup_steps: 600}
  unscaled: {method: "ablation_methods:Unscaled", sparse: true}
  top_k: {method: sparse_irm, final_mask: top_k}
  fine_tuning: {method: sparse_irm, freeze_step: 750}
  keep_95: {method: sparse_irm, keep: 0.95}
  frozen_first: {method: sparse_irm, mask_lr: 0.03, ramp_end: 120, freeze_step: 132, final_mask: top_k}
seeds: [51, 52, 53]
