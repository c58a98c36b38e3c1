# yaml-language-server: $schema=spec.schema.json
# To run it, or to go on after a stop:  shiftsweep run sweep.yaml

data: {name: "my_data:Sites", rows: 500}  # Or a built-in one, such as colored_digits.
model: {name: "my_model:Net", width: 16}  # Or a built-in one, such as mlp.
train: {steps: 200, warmup_steps: 0.2}    # For all methods. Below 1, a number of steps is a share of `steps`.

methods:
  erm: {}                                 # Ordinary training.
  risk_gap: {method: "my_method:RiskGap"}

rule: worst_env                           # How a trial's step is picked. It never sees the test.
seeds: 5                                  # The reported seeds, which take no part in the search.

search:                                   # Each method gets a search of its own. Delete this block to run without.
  trials: 12                              # A poor setting gets few steps and one seed.
  finalists: 2                            # The best two are run on further seeds, which choose the winner.
  space:
    lr: {log: [1e-2, 0.5]}
    optimizer: {choice: [adam, sgd]}
    momentum: {uniform: [0.5, 0.9], step: 0.1, when: {optimizer: sgd}}
    penalty_weight: {log: [30, 1000], method: risk_gap}

# Afterwards:  shiftsweep report runs/sweep --against erm --out table.tex --figures figures
