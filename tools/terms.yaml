# Names that the code writes in several places, so that no declaration can describe them. reference_pages.py reads this.
files:
  report.html: The report. It is a single file, with no scripts.
  report.ipynb: A notebook on the tables, to start your own analysis from.
  spec.yaml: The latest spec, with `--set` applied, and its profile, seeds, rule and search settings written out.
  provenance.json: For each time that the sweep trained, the versions, the commit, the working folder and the hardware.
  manifest.yaml: How the run was made, and the command that repeats it.
  "*.parquet": The five tables below, rewritten whenever `run` ends. `shiftsweep report` needs nothing else.
  best/: The winning settings of each search, as a spec.
  cache/: On a cluster, the backbones and features for its workers.
  data/: The DataFrames and data sets that were passed to `compare` from Python.
  ridges/: Ridge Rider's solutions, as safetensors files whose tensors are named `FINGERPRINT:solution`.
  store/: The records from which the tables are derived, a small file for each fact.
  store/plan.json, store/plan-copy.json: What the latest spec asks for, and the defaults that it was resolved with.
  store/attachments/: What the report knows of the data, such as the data card and the findings of `shift`.
  store/planned/, store/results/: Each trial that has started, and how it ended, with its curves.
  store/running/, store/unfinished/: The curves so far of running trials, and the rides so far of ridge searches.
  store/studies/: Each proposal of a search.
  store/picks/: The steps that your own rule selected.
  store/checkpoints/, store/warm-ups/: Each trial's checkpoints, and the shared warm-ups.
  store/data/: A hash of each of your data files.
  store/heartbeat.json, store/spent.json, store/tracked/: The driver's last sign of life, the hours used, and which trials each tracker has.
# By split, env and metric.
measurements:
  - [log, ENV, risk, The mean loss. The log has steps of its own. A value is NaN at a step that did not log it.]
  - [log, all, "objective, gradient_norm", "What the optimiser minimises, and the Euclidean norm of its gradient."]
  - [log, all, "penalty, penalty_weight", "After the warm-up, the penalty before it is weighted, and its weight."]
  - [log, ENV, environment_weight, GroupDRO's weight for the environment.]
  - [model, LAYER, "kept_weights, kept_fraction", What the mask keeps of a layer.]
  - [model, all, "kept_weights, budget, kept_columns, column_budget", "What the mask keeps, and what it may keep."]
  - [model, all, "kept_units, kept_operations, operation_budget", "The same under a mask on units. Operations are multiply-adds for one row."]
  - [model, all, latency_us, "With `latency_rows`: the microseconds that the exported model takes for so many rows."]
  - [model, all, mask_entropy, "The mean entropy of the keep probabilities, in bits. It is 0 once the mask is frozen."]
  - [model, all, prediction_spread, "How much the training predictions vary, relative to the targets. 0 is a constant."]
  - [model, all, probe_accuracy, "With `probe`, how well the spurious feature can be read from the representation."]
  - [column, COLUMN, kept, Whether the mask keeps that column.]
  - [flip, "ROW,UNIT", change, "With `probe`, how a hidden unit changes when only the spurious feature does."]
  - [inferred, all, "shortcuts, p_value, level", "The number of shortcuts found, and the test for them."]
  - [inferred, all, resists, 1 if the method seeks invariance or trains on groups.]
  - [inferred, all, stand_in_share, The share of the side `fails` whose class has too few rows there.]
  - [inferred, ENV, "fail_share, fail_share_2", "The share of the rows in which the first shortcut fails, and the second."]
  - [inferred, "holds, fails", METRIC, "The validation score on each side of the shortcut. A second one has `holds_2` and `fails_2`."]
  - ["train, val", (all), METRIC, "Where sites are held out in folds, all training sites together. Each site then has only its `objective_value` in `val`, the log has their mean, and the reliability is that of the fold."]
  - [SPLIT, ENV, objective_value, "The selection metric as a rule sees it. Higher is better, and a small environment is drawn towards the others."]
  - [SPLIT, ENV, "score_stderr, NAME_stderr", "On your own files, the standard error that the limited number of rows or subjects gives."]
  - [SPLIT, ENV, worst_group_accuracy, With groups. The test has its `worst_group_stderr`.]
  - [test, ENV, "reliability/BIN/rows, reliability/BIN/predicted, reliability/BIN/observed", "Ten bins of equal count, by the probability of the second of two classes, or else of the likeliest."]
  - [test, ENV, "confusion/TRUE/PREDICTED, mistake/RANK/row, mistake/RANK/class, mistake/RANK/confidence", For image files.]
summary:
  test_METRIC: The mean over the test environments, such as `test_accuracy`. Each counts the same, whatever its size.
  test/ENV/METRIC: The score in each of several test environments.
  worst_env_METRIC: The worst score over the test environments.
  worst_group_accuracy: With groups, the lowest accuracy over the groups of all test environments.
  worst_inferred_group_METRIC: Where a shortcut was found, the validation score on its worst side.
  flip_rate: The fraction of test predictions that change when only the spurious feature changes.
  probe_accuracy: How well the spurious feature can be read from the model's representation.
  train_METRIC: The score on the training rows.
  selected_step, selection_score: The step that the rule picked, and the score by which it did so.
  kept_weights, kept_columns: How many weights, or input columns, the model keeps.
  kept_operations, latency_us: Its multiply-adds for one row under a mask on units, and its time for `latency_rows` rows.
ridge_summary:
  distinct_solutions: The number of solutions found whose parameters differ, or whose names do if the problem names them.
  solutions_found: That number as a fraction of all solutions, if the problem knows how many there are.
  validation_accuracy: The validation score again, where a built-in problem's is an accuracy.
  distinct_predictions: The number of solutions found that predict differently.
  distinct_at_equal_cost: That count when the tree and `random_restarts` have spent the same.
  loss, validation: The scores of the reported solution. The problem's own metrics are there too.
  disagreement: The mean fraction of predictions on which two solutions differ, over pairs of the best 20.
  cross_play: The payoff when two seeds play the fingerprint that does best among the other seeds. It needs 4 seeds, and is unreliable below 25.
  rides, products, gradients: The cost of the search in rides, in Hessian-vector products, and in gradients on one batch.
ridge_methods:
  ridge_rider: It follows one ridge, and then runs the finish, which is gradient descent.
  gradient_descent: It runs only the finish, from the initial point plus Gaussian noise.
  gradient_descent_from_saddle: It runs only the finish, from the saddle plus Gaussian noise.
  random_restarts: It runs only the finish, from newly drawn initial weights.
  random_directions: It takes the same steps as a ride from the saddle, but along a random direction.
stop_reasons:
  step_limit: It took all of its steps.
  solved: The problem reported that it was solved.
  loss_rose: The next step would have raised the loss.
  curvature_ended: Its eigenvalue was no longer negative.
  ridge_lost: No eigenvector overlapped the previous one by at least `min_overlap`.
  not_finite: The loss or its Hessian became NaN or infinite.
  no_ride: The method is a gradient descent baseline, which does not ride.
