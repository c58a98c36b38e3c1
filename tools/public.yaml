# What is public beside the names in each module's `__all__`. A class's listed members are public, and no others.
# `made: true` shows a class's signature, as users make its instances. `hidden` parameters are left out of it.
shiftsweep:
  Run:
    members: trials metrics summary proposals ridges running diagnoses folder rules ok stopped_by shortcut finding
      answer table verdict scores against front figures study solution load_solution
  Shift:
    members: differences unstable_columns shortcut method sites notes warnings to_html
  Job:
    members: id name state is_active folder trials best error seconds_left reason log
  Slurm: {made: true}
  RobustClassifier: {made: true}
  RobustRegressor: {made: true}
shiftsweep.core:
  Algorithm:
    members: loss setup timeline on_change objective train_step prepare_data build_model masks drawn_masks
      evaluated_weights evaluation_metrics constant_metrics count_steps search_ranges needs_features needs_plain_model
      static uses_gpu uses_model uses_train_settings replaces_settings compares_environments seeks_invariance
      needs_classes needs_regression needs_numbers needs_groups exportable
  Penalized: {members: penalty}
  Wrapper: {members: inner around}
  StepOutputs:
    members: risks losses outputs targets features rows state number number_tensor task is_minibatch log l2_term
  Trainer:
    members: model head train val choices task input_shape feature_count device seed steps steps_done timeline state
      inputs targets lr current_lr forward objective gradients minimize predict features masks
  Change:
    made: true
    members: step name settings after_erm lr lr_factor head_only lr_decay batch_size optimizer reset_optimizer
      needs_time
  Stage: {made: true}
  Trial:
    made: true
    hidden: compiles refitting
    members: step evaluate advance save restore finished steps_done history log model masks adopt_average
  Task: {made: true, members: kind outputs losses risk predict}
  Splits: {made: true, members: task train val test shifted_val ceiling remove_spurious detailed probe show}
  Environment: {made: true, members: inputs targets flipped attributes subjects from_dataset groups}
  MaskedModel: {made: true, members: scores forward relaxed_mask top_mask sampled_mask project_scores}
  MLP: {made: true}
  ColoredDigits: {made: true}
  ColoredMNIST: {made: true}
shiftsweep.core.ridge:
  Problem:
    members: initial loss validation metrics batch_loss batches_in_loss restart entropy solved identify solution_count
      predictions strategy defaults
  ModelProblem: {made: true}
shiftsweep.testing:
  check_algorithm: {}
  ContractError: {}
# Users are given these, and do not import them.
given:
  shiftsweep.results.analysis.claims.answer:Answer: {members: method beats_constant expectations both_sides}
  shiftsweep.results.analysis.claims.expectation:Expectation: {}
  shiftsweep.results.store.curves:Curves: {members: steps merits columns column}
  shiftsweep.results.report.trackers.tracked_trial:TrackedTrial:
    members: trial_id title sweep status settings points selected folder
