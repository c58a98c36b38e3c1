from shiftsweep.results.analysis.rules.rule import Rule

WORST_GROUP = Rule(
    "the step with the best validation accuracy in the worst group, which uses the groups' labels",
    lambda curves: curves.columns("worst_group_accuracy", "val", "shifted_val").min(axis=1),
    needs_groups=True,
)
