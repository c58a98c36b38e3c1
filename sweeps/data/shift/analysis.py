"""From a table's rows to the findings."""

import numpy as np
from threadpoolctl import threadpool_limits

from shiftsweep.results.analysis.shift.findings import Findings, Site, TellingColumn
from shiftsweep.sweeps.data.dataset import DataSet
from shiftsweep.sweeps.data.shift.extract import extract_rows
from shiftsweep.sweeps.data.shift.inputs import SiteClassifier
from shiftsweep.sweeps.data.shift.losses import split_loss
from shiftsweep.sweeps.data.shift.rates import compare_rates
from shiftsweep.sweeps.data.shift.relations import RelationTests
from shiftsweep.sweeps.data.shift.shortcuts import find_shortcuts
from shiftsweep.sweeps.data.shift.trees import predict_outcomes
from shiftsweep.wording import amount


def analyse(data_set: DataSet, seed: int = 0) -> Findings:
    random = np.random.default_rng(seed)
    extract = extract_rows(data_set, random)
    # OpenMP's threads spin while they wait for each other, so on a busy machine two are far slower than one.
    with threadpool_limits(1):
        classifiers = [SiteClassifier(extract, site) for site in range(len(extract.site_names))]
        predictions = predict_outcomes(extract)
        tests = RelationTests(extract, classifiers, predictions)
        relations = tests.changing_columns()
        unstable = [relation.column for relation in relations if relation.is_unstable]
        sites, telling = [], []
        for site, (name, classifier) in enumerate(zip(extract.site_names, classifiers, strict=True)):
            inputs = classifier.describe(predictions)
            loss = split_loss(extract, classifier, unstable)
            sites.append(Site(name, inputs, classifier.overlaps, loss, tests.level_differs(site)))
            telling += classifier.telling_columns(random) if inputs.differ else []
        shortcuts = find_shortcuts(data_set, extract.site_names, seed)
    target = data_set.target
    name = target.name if target.threshold is None else f"{target.name} > {amount(target.threshold, 6)}"
    rates, telling = compare_rates(data_set), _each_once(telling)
    words = [column.name for column in extract.columns if column.is_word]
    return Findings(name, extract.classes, rates, sites, telling, relations, extract.notes, shortcuts, words)


def _each_once(telling: list[TellingColumn]) -> list[TellingColumn]:
    """Each column at the site where it says most, and those that say most first."""
    best: dict[str, TellingColumn] = {}
    for column in sorted(telling, key=lambda column: -max(column.alone - 0.5, column.importance)):
        best.setdefault(column.name, column)
    return list(best.values())
