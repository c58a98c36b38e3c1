# The defaults for each kind of data. A profile is the blocks that name it, in order, and a later value wins.
# A block holds only `when` the data has all of those traits, which `Traits` in profiles.py lists. That file also has
# the formulas for the settings that are written as a mapping here, since they depend on the data's size.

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
    tabm:
      method: erm
      width: 128
      embedding: 8
      members: 4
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
    tabm: {members: 16, eval_every: 0.05}

- profiles: [table, images]
  when: {environments: {above: 1}}
  methods:
    irm: &penalised {warmup_steps: 0.1, eval_from: 0.5, penalty_weight: 1}
    rex: *penalised
    sparse_irm: *penalised
- profiles: [table, images]
  when: {environments: {above: 1}, has_classes: true}
  methods:
    irm: &for_classes {penalty_weight: 100}
    rex: *for_classes
    # A larger weight drowns the gradient by which a mask tells a cause from noise.
    sparse_irm: {penalty_weight: 30, l2: 1e-2, temperature: 0.5}

- profiles: [table, images]
  when: {environments: {above: 1}, masks_columns: true}
  methods:
    sparse_irm: &column_mask
      {keep_columns: {share: 0.5}, initial_score: 0.5, ramp_start: 0.1, ramp_end: 0.4, eval_from: 0.5}
- profiles: [table, images]
  when: {environments: 1, masks_columns: true}
  methods: {sparse_erm: *column_mask}
- profiles: [images]
  when: {environments: {above: 1}, masks_columns: false}
  methods:
    sparse_irm: &weight_mask {keep: 0.25, ramp_end: 0.4, eval_from: 0.5}
- profiles: [images]
  when: {environments: 1, masks_columns: false}
  methods: {sparse_erm: *weight_mask}

# The frozen features of a backbone. `linear` is the plain probe.
- profiles: [features]
  methods: {majority: {}, linear: {}, erm: {}}
- profiles: [features]
  when: {environments: 1}
  model: {name: mlp, depth: 0}
  # XRM's rare groups need large batches.
  train: {steps: 150, batch_size: 2048, lr: 3e-3, l2: 0.03, eval_every: 0.1}
  methods: {jtt: {jtt_steps: 5}, xrm: {}}
- profiles: [features]
  when: {environments: {above: 1}}
  # CORAL aligns the features of a hidden layer.
  model: {name: mlp, depth: 1, width: 64}
  train: {steps: 240, batch_size: {total: 192, at_least: 16}, lr: 1e-3, lr_decay: cosine, l2: 1e-3, eval_every: 0.125}
  methods:
    coral: {}
    irm: {warmup_steps: 0.25, penalty_weight: 10, eval_from: 0.5}
    sparse_irm: {warmup_steps: 0.25, penalty_weight: 10, keep: 0.25, ramp_end: 0.2, eval_from: 0.5}

- profiles: [fine_tuning]
  model: {name: pretrained}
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

# What every profile has.
- profiles: &all [table, images, features, fine_tuning]
  train: {schedule: early_freeze}
  rule: train_domain
- profiles: *all
  when: {has_groups: true}
  rule: worst_group
  methods:
    balanced: {method: erm, balance: groups}
    group_dro: {dro_groups: true, balance: groups}
- profiles: *all
  when: {has_penalty: true}
  methods: {custom: *penalised}
- profiles: *all
  when: {has_penalty: true, has_classes: true}
  methods: {custom: *for_classes}
