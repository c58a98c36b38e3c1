# The defaults for each kind of data. A profile is the blocks that name it, in order, and a later value wins. A user's
# own files get table, images, features or fine_tuning, and a built-in data set the profile that has its name.
#
# `methods` lists what runs if the spec lists none, and says what a label such as tabm means. `train` is for all
# methods, and `settings` for each that has the block's traits. A method whose schedule the spec names gets neither.
#
# A block holds only `when` all of those traits hold: `has_penalty` and `names_model` of the spec, `DataTraits` for a
# user's own files, and `MethodTraits` in a block of `settings` alone. profiles.py has those, and the formulas for the
# settings that are written as a mapping here, since they depend on the data's size.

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
  settings: {warmup_steps: 0.1, eval_from: 0.5, penalty_weight: 1}
- profiles: [table, images, fine_tuning]
  when: {is_penalised: true, has_classes: true}
  settings: {penalty_weight: 100}
# A larger weight drowns the gradient by which a mask tells a cause from noise.
- profiles: [table, images]
  when: {is_penalised: true, has_classes: true, has_mask: true}
  settings: {penalty_weight: 30, l2: 1e-2, temperature: 0.5}

- profiles: [table, images]
  when: {has_mask: true, masks_columns: true}
  settings: {keep_columns: {share: 0.5}, initial_score: 0.5, ramp_start: 0.1, ramp_end: 0.4, eval_from: 0.5}
- profiles: [images, fine_tuning]
  when: {has_mask: true, masks_columns: false}
  settings: {keep: 0.25, ramp_end: 0.4, eval_from: 0.5}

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
- profiles: [features]
  when: {is_penalised: true}
  settings: {warmup_steps: 0.25, penalty_weight: 10, eval_from: 0.5}
- profiles: [features]
  when: {has_mask: true}
  settings: {keep: 0.25, ramp_end: 0.2, eval_from: 0.5}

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
    freeze_batch_norm: true
    augment: domainbed
    eval_every: 0.2
    eval_train_rows: 100
  methods: {erm: {}, swad: {}}
- profiles: [fine_tuning]
  when: {environments: {above: 1}}
  methods: {coral: {}}

# For all of a user's own files. As they name a schedule, a spec with these values written out gets no further ones.
- profiles: &own [table, images, features, fine_tuning]
  train: {schedule: early_freeze}
  rule: train_domain
- profiles: *own
  when: {has_groups: true}
  rule: worst_group
  methods:
    balanced: {method: erm, balance: groups}
    group_dro: {}
- profiles: *own
  when: {has_groups: true, method: group_dro}
  settings: {dro_groups: true, balance: groups}
- profiles: *own
  when: {has_penalty: true}
  methods: {custom: {}}
