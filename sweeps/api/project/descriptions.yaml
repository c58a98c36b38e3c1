# What each setting of a built-in component means, for the JSON Schema and docs/reference/spec.md.
train:
  schedule: The named set of defaults. One of `early_freeze`, which is the default, `balanced`, `averaged`, `paper` and `authors_code`.
  steps: The number of training steps.
  lr: The learning rate.
  eval_every: The steps between evaluations. By default there are 25. The last step is always evaluated, and step 0 never.
  lr_decay: How the learning rate changes.
  optimizer: The optimiser.
  momentum: SGD's momentum, or Adam's first beta.
  l2: The strength of L2 regularisation, on all parameters.
  batch_size: The rows from each environment in one step. null is the full batch.
  precision: Faster arithmetic for the model on a GPU. null is float32.
  compile: Compile the training step.
  eval_from: The earliest step to evaluate. `last_change` is the last change of the method's timeline.
  select_from: The earliest step that a rule may select. null is half-way from the method's last change to its end.
  probe: Also measure how well the spurious feature can be read from the representation.
  input_dropout: The chance that a step sets an input value to zero. It makes label noise harder to memorise.
  weight_averaging: Evaluate and export a moving average of the weights, with this decay at each step, such as 0.98.
  weight_decay: Decoupled weight decay, as in AdamW. Biases and normalisation layers are left out.
  backbone_lr: The learning rate of every weight but the head's.
  lr_warmup: The steps over which the learning rate rises at the start of each stage.
  epochs: The length of training, in place of `steps`. An epoch draws as many rows as the training environments of seed 0 have.
  freeze_batch_norm: Keep BatchNorm's stored statistics. Otherwise they are fitted to a mask or to averaged weights before each evaluation.
  head_steps: The first steps, in which only the last layer trains and BatchNorm's statistics are fixed.
  augment: Random changes to the training images. `flip` mirrors half of them. `domainbed` also crops them, jitters their colours and makes a tenth grey.
  balance: Draw each class or each group equally often within each environment, with replacement.
  eval_train_rows: Evaluate only this many rows of each training environment.
  latency_rows: At each evaluation, time the model as it would be exported on a batch of this many rows, on one CPU thread. A Pareto front then has latency in place of weights.
  sparse: Train the method under a learned mask.
  warmup_steps: The step at which the penalty starts. Our own schedules also time a mask's ramp by it.
  keep: The mask's budget, as a fraction of the weights or, above 1, a number of them. `auto` is 150·√N of N weights, within a quarter to three quarters.
  mask: What each keep probability is for. null is `weights`. With `units` it is a hidden unit, a channel or an attention head, and the frozen network is cut to a smaller dense one.
  budget_of: What `keep` counts. null is `weights`. With `mask` set to `units` it can be `operations`, the multiply-adds of the linear layers and convolutions for one row.
  mask_lr: The learning rate of the mask's keep probabilities.
  ramp_start: The step at which the budget starts to fall, along a cubic curve.
  ramp_end: The step at which the budget reaches `keep`.
  freeze_step: The step from which the mask is binary and fixed. null is never.
  temperature: The temperature of the relaxed mask at the first step.
  final_temperature: Its temperature at the last step.
  final_mask: How a binary mask is made from the keep probabilities. `top_k` takes the highest, and `sample` draws within the budget.
  keep_columns: A budget of input columns, in place of `keep`.
  screen_columns: With `keep_columns`, bar the columns that the test of `stable_columns` finds unstable.
  initial_score: The initial keep probability. null is 1. With `keep_columns`, the default is 0.5. `magnitude` favours the large weights.
  penalty_weight: The weight of the penalty after the warm-up.
  reset_optimizer: Clear the optimiser's state when the penalty starts.
  penalty_optimizer: A new optimiser for the steps after the warm-up.
  penalty_lr: The learning rate after the warm-up. A schedule's is dropped if you change its `penalty_optimizer`.
  risk_balance: A power p from −10 to 10. Each environment's risk R is weighted in proportion to R^−p.
  penalty_lr_decay: How the learning rate changes after the warm-up.
  penalty_batch_size: The batch size after the warm-up. A penalty needs more rows than the risk does.
  unbiased: Compute IRM's penalty from two halves of the batch. null does so for minibatches.
  rex_weight: The weight of REx's penalty beside IRM's.
  scale_noise: Bayesian IRM's noise on the classifier's scale.
  scale_draws: The number of draws of that noise.
  variance_decay: The decay of Fishr's moving average.
  dro_lr: The step size of GroupDRO's weights.
  dro_groups: Let GroupDRO weight the groups instead of the environments. By default it does if there are groups.
  prune_steps: The length of MRM's stage that learns the mask.
  prune_lr: The learning rate of MRM's mask.
  sparsity: The weight of MRM's penalty on its mask.
  prune_keep: The number or the fraction of weights that MRM keeps, or `auto`. With null, `sparsity` decides, and needs a search from 1e-8 to 1e-3.
  ridge_steps: The number of steps of the head in the method `ridge_rider`.
  ridge_step_size: The length of those steps.
  first_updates: The updates of its featuriser before the first step.
  updates: The updates of its featuriser before each later step.
  features: The number of its featuriser's outputs.
  featurizer_lr: Its featuriser's learning rate. null is 0.25 divided by the width, and at most 0.01.
  featurizer_l2: Its featuriser's L2 regularisation.
  direction_lr: The learning rate of its ridge's direction.
  eigenvalue_matching: The weight of its term that matches the environments' eigenvalues.
  hessian_matching: The weight of its term that matches the environments' Hessians.
  unmatched_steps: Its first steps, which leave out the matching terms.
  matching_lr: Its featuriser's learning rate while the matching terms act.
  feature_scaling: How its features are scaled.
  stable_tolerance: The instability that `stable_columns` accepts, as a share of what the model explains.
  tree_lr: The learning rate of `boosted_trees`.
  tree_depth: The greatest depth of a tree. The default is also the most.
  tree_leaf_rows: The fewest rows in a leaf.
  tree_column_share: The share of the inputs that each split may choose from.
  tree_inputs: The trees read only this many inputs, those that are 0 in the fewest rows. By default they read all.
  coral_weight: The weight of CORAL's penalty.
  dann_weight: The weight of the loss of DANN's discriminator.
  dann_lr: The discriminator's learning rate.
  dann_width: The discriminator's width.
  mmd_weight: The weight of MMD's penalty.
  mmd_rows: The most rows of each environment's batch that MMD compares. Its cost grows as their square.
  fish_meta_lr: The share of the way that Fish moves towards the weights that its inner steps reach.
  and_mask_tau: How far the environments' gradients must agree in sign for AND-mask to pass them, from 0 to 1.
  sam_rho: The distance from the weights at which SAM takes its gradient.
  mixup_alpha: The parameter of Mixup's beta distribution. A higher one mixes more evenly.
  eqrm_quantile: The quantile of the risks that EQRM minimises, from 0.5 to below 1.
  eqrm_burn_in: EQRM's first steps, which are those of ERM.
  eqrm_lr_factor: The learning rate after them, as a multiple of `lr`.
  swad_every: The length of one of SWAD's segments.
  swad_patience: The segments without a better validation loss that open SWAD's window.
  swad_tolerance: The segments with a high validation loss that close it.
  swad_ratio: How much higher that loss must be.
  diwa_runs: The number of runs that DiWA averages.
  diwa_spread: The spread of their learning rates.
  jtt_steps: The length of JTT's first training.
  jtt_upweight: The weight of each row that it got wrong. With null, those together weigh as much as the others.
  dfr_share: The share of each group's training rows that DFR holds out.
  dfr_l1: The strength of DFR's L1 penalty.
  dfr_fits: The number of heads that DFR averages.
  dfr_on_classes: Let DFR ask for no groups, and balance the classes where the rows have no attributes.
  xrm_dro_lr: The step size of the weights of XRM's GroupDRO.
  xrm_twin_steps: The steps of XRM's twins.
  xrm_twin_lr: The twins' learning rate.
data:
  train_size: The number of training rows.
  val_size: The rows of each validation split.
  test_size: The number of test rows.
  train_agreement: How often the spurious feature agrees with the label, in each training environment.
  shifted_agreement: That agreement in the shifted validation split.
  test_agreement: That agreement in the test environment `reversed`. In `aligned`, the feature agrees in just the other rows.
  label_noise: The share of labels that are changed.
  pixel_noise: The standard deviation of the noise on each pixel.
  digits: Keep only these digits.
  folder: The folder of the images.
  photos: An `.npz` file or a folder with the CIFAR-10 photos.
  min_area: The fewest pixels of an object.
  invariant_features: The number of features that cause the target.
  spurious_features: The number of features that the target causes.
  noise_features: The number of features that are noise.
  target_noise: The standard deviation of the target's noise.
  train_alpha: The scale of the spurious features' noise in each training environment.
  test_alpha: That scale in the test set.
  files: The files to read.
  target: The column to predict.
  env: The column that names each row's environment.
  group: The column of an attribute that makes a group with each class.
  split: The column that says whether a row is of `train`, `val` or `test`.
  test_env: The environment to hold out, or a fold of them such as `fold 1 of 5`. In `grid`, `each` stands for all
    environments, and `5 folds` for all folds.
  also_held_out: A second environment or fold to hold out and test on, beside `test_env`.
  val_share: The share of the training rows that validate.
  subject: The column that names each row's subject, whose rows stay on one side of every split. By default it is detected, and an empty name means none.
  subject_scope: Whether an id is one subject at `all` sites, or each `site` has ids of its own. By default the data decides.
  group_copies: Keep the copies of a row or an image on one side of every split.
  threshold: Predict whether the target is above this.
  task: Whether the target is a class or a number. By default its values decide.
  period: The environments are the months, quarters or years of the dates in `env`, and training sees only the past.
  merge_labels: Join the classes, and the environments, whose names differ only in spacing or punctuation. If there are any, it must be given.
  small_envs: Whether to leave out or to pool the environments with too few rows, and the rows with none.
  min_env_rows: An environment with fewer rows is small.
  dates: Columns to read as dates or times of day, such as Excel's serial numbers.
  date_encoding: With `fitted`, only a steady trend goes on beyond the training dates. With `plain`, every trend and cycle does.
  merge_spellings: Read `True`, `yes` and `1` as one value, and times by the clock if only some have a zone.
  drop: Columns to leave out.
  categorical: Columns whose numbers are categories.
  text: Columns of free text. By default they are detected, and an empty list means none.
  columns: The columns of files that have no header.
  missing: Further values that mean none. `COLUMN=VALUE` holds for one column.
  not_missing: Words such as `NA` that are real values. `COLUMN=VALUE` holds for one column.
  delimiter: One character, `tab` or `space`. By default it is detected.
  decimal: The decimal mark. By default it is detected.
  date_order: The order of day, month and year in dates such as 01/02/2024.
  last_year: The latest year that two digits stand for. `COLUMN=YEAR` holds for one column.
  encoding: The text's encoding.
  sheet: The sheet of a workbook.
  size: The side in pixels that images are scaled to.
  backbone: A pretrained network whose frozen features take the place of the images, or of the columns of text.
  token_ids: Give each text as up to this many token ids of `backbone`, and not as its features. Fine-tuning fills it in.
  backbone_digest: The hash of its weights, which is filled in.
  backbone_precision: Faster arithmetic for the frozen `backbone`, on a CPU or GPU that has bfloat16. null is float32.
  metadata: A table of each image's path, label, environment, group and split.
  skip_unreadable: Leave out the images that cannot be read.
model:
  width: The units of a hidden layer, or the channels of the first convolution.
  depth: The number of hidden layers or convolutions.
  embedding: The number of values that each column of a table becomes. 0 is no embedding.
  bins: The most bins of a number's embedding.
  members: The members of an ensemble that shares its weights, as in TabM. 0 is one plain network.
  kernel: The side of a filter.
  backbone: The pretrained network, for images or text, as a hub name, a folder or a safetensors file.
  backbone_digest: The hash of its weights, which is filled in.
  feature_dropout: The dropout before the last layer.
problem:
  depth: The depth of the tree.
  branch_chance: The chance that a node branches.
  payoffs: Each lever's payoff.
  width: The units of a hidden layer.
  init_variance: The variance of the initial weights.
  val_size: The number of validation rows.
  hessian_rows: The training rows of the Hessian.
  batch_size: The rows of one step of the finish.
  init_scale: The factor on the model's initial weights.
  rank_by: The validation score by which solutions are ranked. With inferred groups, the default is worst_group.
ridge:
  rides: The most rides, up to 100,000.
  max_depth: The greatest depth of the tree.
  max_seconds: A time limit.
  order: Which ridge to ride next. `lowest_loss` and `validation` go by the solution of its parent ride.
  parallel: How many rides may be in progress at once. It does not limit `breadth_first`.
  merge_tolerance: The relative distance within which two points are the same.
  min_disagreement: The share of rows on which two solutions must differ to predict differently. null is 0.05.
  max_loss: The highest loss of a solution.
  saddle_steps: The steps of L-BFGS that find the saddle, by minimising ‖∇L‖ − `entropy_weight`·entropy. 0 keeps the initial point.
  entropy_weight: The weight of the entropy in finding it.
  hessian: Whether the Hessian is formed, for up to 5,000 parameters, or used only through products. `auto` forms it up to 200.
  ridges: The most ridges at one branching.
  min_curvature: How negative a ridge's eigenvalue must be.
  group_tolerance: The fraction within which eigenvalues share one ridge.
  lanczos_steps: The Hessian-vector products at a branching. Each needs memory for a copy of the parameters.
  ride_steps: The most steps of a ride.
  step_size: The length of a step.
  step_decay: Reduce that length linearly to 0.
  resample: Use a new batch for each step.
  follow: Which eigenvector to follow after a step. `overlap` is the one closest to the last.
  tracking: How an approximate eigenvector is updated after a step. `gradient` is the paper's descent on ‖He/λ − e‖².
  tracking_products: The most Hessian-vector products of that update.
  residual: The relative residual at which it ends.
  stop_on_rise: End a ride if the loss would rise.
  stop_on_flat: End a ride if its eigenvalue is no longer negative.
  min_overlap: End a ride if its new eigenvector overlaps the last by less.
  finish_steps: The steps of gradient descent after a ride.
  finish_lr: Their learning rate.
  finish_optimizer: Their optimiser.
  finish_decay: Decay that rate along a cosine.
  finish_at: Which rides are followed by gradient descent. `leaves` are those with no ridge left to follow.
  start_noise: The noise on the start of `gradient_descent`.
  saddle_noise: The noise on the start of `gradient_descent_from_saddle`.
track:
  folder: Where TensorBoard's files go.
  uri: MLflow's tracking address.
  experiment: MLflow's experiment.
  project: The W&B project.
  entity: The W&B user or team.
  offline: Write W&B's files for a later `wandb sync`.
