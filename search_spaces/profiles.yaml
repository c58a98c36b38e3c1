# The defaults for each kind of data. A profile is the blocks that name it, in order, and a later value wins. A user's
# own files get table, text, images, features or fine_tuning, and a built-in data set the profile with its name.
#
# `methods` lists what runs if the spec lists none, and says what a label such as tabm means. `train` is for all
# methods, and `settings` for each that has the block's traits. A method gets neither if the spec names its schedule,
# or gives it fewer steps than `least_steps`.
#
# A block holds only `when` all of those traits hold: `has_penalty`, `infers_groups`, `names_groups` and `names_model`
# of the spec, `DataTraits` or `BuiltInTraits`, and `MethodTraits` in a block of `settings` alone. profiles.py has
# those, and the formulas for the settings that are written as a mapping here, since they depend on the data's size.

# A network that trains from random weights.
- profiles: [table, images]
  model: {name: mlp, width: 64}
  train: {steps: 600, lr: 3e-3, l2: 1e-3}
  methods: {majority: {}}
- profiles: [images]
  when: {input_dimensions: 3}
  model: {name: conv_net}
- profiles: [table]
  when: {rows: {above: 4096}}
  train: {batch_size: {total: 4096, at_least: 16}}
- profiles: [images]
  when: {rows: {above: 128}}
  train: {batch_size: {total: 128, at_least: 16}}
# A torch data set is read again for every evaluation.
- profiles: [images]
  when: {is_torch_data: true}
  train: {eval_train_rows: 1000, eval_every: 0.05}
- profiles: [table]
  methods: {linear: {}, boosted_trees: {}}
- profiles: [table, images]
  methods: {erm: {}}

# The network for tables sees each row about 40 times, within limits.
- profiles: [table]
  when: {names_model: false}
  methods:
    tabm: {method: erm, width: 128, embedding: 8, members: 4}
- profiles: [table]
  when: {method: tabm}
  settings:
    lr: 0.01
    lr_decay: cosine
    l2: 0
    weight_decay: 0.1
    steps: {rows_per_step: 12, at_least: 100, at_most: 2000}
    batch_size: {total: 512, at_least: 16}
    eval_every: 0.1
    eval_train_rows: 1000
- profiles: [table]
  when: {method: tabm, has_site_folds: true}
  settings: {batch_size: {total: 512, at_least: 2}}
- profiles: [table]
  when: {names_model: false, training_rows: {below: 4096}}
  methods:
    tabm: {members: 16}
- profiles: [table]
  when: {method: tabm, training_rows: {below: 4096}}
  settings: {eval_every: 0.05}

- profiles: [table, images]
  when: {environments: {above: 1}}
  methods: {irm: {}, rex: {}, sparse_irm: {}}
- profiles: [table, images]
  when: {environments: 1}
  methods: {sparse_erm: {}}

- profiles: [table, images, fine_tuning]
  when: {is_penalised: true}
  settings: {warmup_steps: 0.1, penalty_weight: 1}
- profiles: [table, images, fine_tuning]
  when: {is_penalised: true, has_classes: true}
  settings: {penalty_weight: 100}
# At 100, IRM and REx keep much of a strong shortcut.
- profiles: [table]
  when: {is_penalised: true, has_classes: true}
  settings: {penalty_weight: 1000}
# A larger weight drowns the gradient by which a mask tells a cause from noise.
- profiles: [table, images]
  when: {is_penalised: true, has_classes: true, has_mask: true}
  settings: {penalty_weight: 30, l2: 1e-2, temperature: 0.5}

- profiles: [table, images]
  when: {has_mask: true, masks_columns: true}
  settings: {keep_columns: {share: 0.5, of: columns}, initial_score: 0.5, ramp_start: 0.1, ramp_end: 0.4}
# A penalty is too weak or too noisy to keep an unstable column out of the mask every time.
- profiles: [table, text]
  when: {is_penalised: true, has_mask: true, masks_columns: true}
  settings: {screen_columns: true}
- profiles: [images, fine_tuning]
  when: {has_mask: true, masks_columns: false}
  settings: {keep: 0.25, ramp_end: 0.4}

# A table whose inputs are mostly n-grams. These values were chosen on validation rows, with seeds 100 to 103.
- profiles: [text]
  model: {name: mlp, depth: 1, width: 32}
  train:
    steps: {rows_per_step: 12, at_least: 100, at_most: 1000}
    batch_size: {total: 256, at_least: 16}
    lr: 0.02
    lr_decay: cosine
    l2: 3e-4
    eval_every: 0.2
    eval_train_rows: 500
  methods: {majority: {}, linear: {}}
- profiles: [text]
  when: {training_rows: {above: 10000}}
  train: {lr: 0.01, l2: 5e-5}
# Trees are for the other columns. The rare words would take all their time.
- profiles: [text]
  when: {has_plain_columns: true}
  methods: {boosted_trees: {}}
- profiles: [text]
  settings: {tree_inputs: 300}
  methods: {erm: {}}
- profiles: [text]
  when: {environments: {above: 1}}
  methods: {irm: {}, sparse_irm: {}}
- profiles: [text]
  when: {environments: 1}
  methods: {sparse_erm: {}}
# With more words than rows, a larger weight is paid for with what the words say, and not with the shortcut.
- profiles: [text]
  when: {is_penalised: true}
  settings: {warmup_steps: 0.5, penalty_weight: 1}
- profiles: [text]
  when: {has_mask: true}
  settings: {keep_columns: {share: 0.5, of: columns}, ramp_start: 0.1, ramp_end: 0.5, final_temperature: 1}
- profiles: [text]
  when: {has_mask: true, columns: {above: 1000}}
  settings: {keep_columns: 500}

# The frozen features of a backbone. `linear` is the plain probe.
- profiles: [features]
  methods: {majority: {}, linear: {}, erm: {}}
- profiles: [features]
  when: {environments: 1}
  model: {name: mlp, depth: 0}
  # XRM's rare groups need large batches.
  train: {steps: 150, batch_size: 2048, lr: 3e-3, l2: 0.03, eval_every: 0.1}
  methods: {jtt: {}, xrm: {}}
- profiles: [features]
  when: {environments: 1, method: jtt}
  settings: {jtt_steps: 5}
- profiles: [features]
  when: {environments: {above: 1}}
  # CORAL aligns the features of a hidden layer.
  model: {name: mlp, depth: 1, width: 64}
  train: {steps: 240, batch_size: {total: 192, at_least: 16}, lr: 1e-3, lr_decay: cosine, l2: 1e-3, eval_every: 0.125}
  methods: {coral: {}, irm: {}, sparse_irm: {}}
# Those of a table's texts. These values were chosen on CEBaB's validation rows.
- profiles: [features]
  when: {columns: {above: 0}, environments: 1}
  train: {lr: 1e-2, lr_decay: cosine}
- profiles: [features]
  when: {columns: {above: 0}, has_groups: true}
  methods: {logit_adjustment: {}}
- profiles: [features]
  when: {has_plain_columns: true}
  methods: {boosted_trees: {}}
- profiles: [features]
  when: {is_penalised: true}
  settings: {warmup_steps: 0.25, penalty_weight: 10}
- profiles: [features]
  when: {has_mask: true}
  settings: {keep: 0.25, ramp_end: 0.2}

- profiles: [fine_tuning]
  train:
    steps: 600
    batch_size: {total: 48, at_least: 8}
    head_steps: 0.2
    lr: 2e-3
    backbone_lr: 1e-4
    lr_warmup: 0.03
    lr_decay: cosine
    l2: 0
    weight_decay: 0.01
    eval_every: 0.2
    eval_train_rows: 100
  methods: {erm: {}}
- profiles: [fine_tuning]
  when: {columns: 0}
  train: {freeze_batch_norm: true, augment: domainbed}
  methods: {swad: {}}
# A text encoder sees each row about three times, within limits.
- profiles: [fine_tuning]
  when: {columns: {above: 0}}
  train:
    steps: {rows_per_step: 12, at_least: 60, at_most: 1000}
    batch_size: {total: 32, at_least: 8}
# So few steps cannot mend what a mask from equal scores, or a smaller one, does to a small encoder.
- profiles: [fine_tuning]
  when: {columns: {above: 0}, has_mask: true}
  settings: {keep: 0.7, initial_score: magnitude, mask_lr: 0.01, ramp_end: 0, freeze_step: 0.5}
- profiles: [fine_tuning]
  when: {environments: {above: 1}}
  methods: {coral: {}}

# For all of a user's own files. As they name a schedule, a spec with these values written out gets no further ones.
- profiles: &own [table, text, images, features, fine_tuning]
  train: {schedule: early_freeze}
  nested: true
- profiles: *own
  when: {has_groups: true}
  rule: worst_group
  methods:
    balanced: {method: erm, balance: groups}
    group_dro: {}
# Not when fine-tuning, where finding them would cost as much as a trial.
- profiles: [table, text, images, features]
  when: {environments: {above: 1}, may_have_groups: false}
  groups: inferred
# Unless the spec asks for groups, GroupDRO weighs the sites. With no shortcut, it would weigh only the classes.
- profiles: *own
  when: {infers_groups: true, names_groups: false}
  settings: {dro_groups: false}
- profiles: *own
  when: {infers_groups: true}
  methods:
    inferred: {method: logit_adjustment}
- profiles: [table, text]
  when: {infers_groups: true}
  methods: {stable_columns: {}}
- profiles: [table]
  when: {method: inferred}
  settings: {steps: {rows_per_step: 12, at_least: 200, at_most: 600}, lr_decay: cosine, eval_every: 0.1}
- profiles: *own
  when: {has_penalty: true}
  methods: {custom: {}}

# The built-in sets of digits. Their values were chosen on the validation rows of seeds 100 to 105.
- profiles: &digits [colored_digits, colored_mnist, full_colored_mnist]
  train: {schedule: averaged, eval_every: 0.025, eval_train_rows: 2000}
  # In a shorter run the penalty would have no time to act, and `early_freeze` does better.
  least_steps: 600
- profiles: *digits
  when: {is_penalised: true}
  settings: {penalty_weight: 7500, risk_balance: 0}
- profiles: [colored_digits]
  train: {lr: 5e-3, l2: 5e-5}
- profiles: [colored_digits]
  when: {is_penalised: true}
  settings: {penalty_lr: 1.5e-3}
- profiles: [colored_mnist]
  when: {method: &on_gradients [irm, bayesian_irm, mrm, fishr]}
  settings: {penalty_lr: 8e-4}
- profiles: [colored_digits, colored_mnist]
  when: {method: *on_gradients}
  settings: {penalty_weight: 3e4}
# Where the colour is nearly always right in one environment, that one would get all of the weight.
- profiles: [colored_digits]
  when: {is_penalised: true, train_agreement: &weak_colour {below: 0.95}}
  settings: {risk_balance: 0.5}
- profiles: [colored_digits, colored_mnist]
  when: {method: *on_gradients, train_agreement: *weak_colour}
  settings: {risk_balance: 1.3}
# Under a mask, IRM's penalty needs longer.
- profiles: [colored_mnist]
  when: {method: [irm, bayesian_irm]}
  settings: {steps: 1000, warmup_steps: 0.6, penalty_lr: 5e-4}
- profiles: [colored_mnist]
  when: {method: [irm, bayesian_irm], train_agreement: *weak_colour}
  settings: {risk_balance: 1.6}
# REx would go on to use the colour with the opposite sign.
- profiles: [colored_mnist]
  when: {method: [rex, mrm_rex, irm_rex]}
  settings: {risk_balance: -0.7}
- profiles: [full_colored_mnist]
  when: {is_penalised: true}
  settings: {penalty_weight: 3000, penalty_lr: 2e-3}
# Each of MRM's two trainings is as long as another method's one.
- profiles: *digits
  when: {prunes: true}
  settings: {steps: 1800, warmup_steps: 0.3333, eval_every: 0.011}
  least_steps: 1350

# The built-in sets of photos. A penalty on small batches is noisy, so its weight is low.
- profiles: &photos [cifar_mnist, colored_object]
  model: {name: resnet, width: 8}
  train: {schedule: early_freeze, steps: 500, batch_size: 100, lr: 3e-3, l2: 1e-4, eval_every: 0.1}
- profiles: *photos
  when: {is_penalised: true}
  settings: {warmup_steps: 0.75, penalty_weight: 30, penalty_optimizer: adam, penalty_lr: 1e-3, eval_every: 0.05}
- profiles: *photos
  when: {has_mask: true}
  settings: {ramp_start: 0.06, ramp_end: 0.36}
- profiles: *photos
  when: {prunes: true}
  settings: {steps: 1125, warmup_steps: 0.3333, eval_every: 0.022}

# With inferred groups. These values were chosen by the worst inferred group's validation rows, on seeds from 100.
- profiles: [colored_digits, colored_mnist, full_colored_mnist, cifar_mnist, colored_object]
  when: {infers_groups: true}
  methods:
    erm: {}
    sparse_irm: {}
    inferred: {method: logit_adjustment}
# A network that learns the few rows where the shortcut fails by heart takes the shortcut again, so it is held back.
# Those rows are few in validation too, and would often pick an early step by luck.
- profiles: *digits
  when: {method: &adjusted [inferred, logit_adjustment]}
  settings: {steps: 1000, eval_every: 0.125, select_from: 0.5}
- profiles: [colored_digits]
  when: {method: *adjusted}
  settings: {steps: 600, l2: 1.5e-3, input_dropout: 0.15, weight_averaging: 0.99}
- profiles: [colored_mnist]
  when: {method: *adjusted}
  settings: {lr: 3e-3, l2: 8e-4, input_dropout: 0.2, weight_averaging: 0.995}
- profiles: [colored_mnist]
  when: {method: *adjusted, train_size: {above: 30000}}
  settings: {steps: 1600, lr: 2e-3, l2: 3e-4}
- profiles: *photos
  when: {method: *adjusted}
  settings: {steps: 600, batch_size: 50, augment: flip, weight_averaging: 0.97, select_from: 0.7, eval_train_rows: 1000}

# The linear setting. As in the SparseIRM paper, the mask is told how many features are invariant.
- profiles: [linear]
  model: {name: mlp, depth: 0}
  train: {schedule: early_freeze, steps: 1500, lr: 0.03, l2: 5e-3, eval_every: 0.1}
- profiles: [linear]
  when: {is_penalised: true}
  settings: {warmup_steps: 0, penalty_weight: 2}
- profiles: [linear]
  when: {has_mask: true}
  settings: {keep_columns: {share: 1, of: invariant_features}, mask_lr: 4e-3, ramp_end: 0.5, final_temperature: 1}
