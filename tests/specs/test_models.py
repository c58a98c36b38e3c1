"""The spec's own keys: what is refused, and what a run folder's spec.yaml spells out."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import TESTS

from shiftsweep import InputError
from shiftsweep.results.store.files import dump_yaml
from shiftsweep.search_spaces.schema import Spec
from shiftsweep.search_spaces.search import Search
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.plan.planning import plan_sweep

SPACE = "space: {lr: {log: [1e-3, 1]}}"
DATA = {"data": {"name": "linear"}}


def parsed(text):
    Path("s.yaml").write_text(text)
    return open_spec("s.yaml").parse()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resources:\n  cpu: 2", "s.yaml:3: resources.cpu: unknown key 'cpu'; did you mean 'cpus'?"),
        ("resources:\n  CPUS: 0", "s.yaml:3: resources.cpus: must be at least 1, not 0"),
        ("resources: {gpus: 1.5}", "s.yaml:2: resources.gpus: must be from 0 to 1, not 1.5"),
        ("resources: {gpus: true}", "s.yaml:2: resources.gpus: must be a number or null, not true"),
        ("resources: 4", "s.yaml:2: resources: must be a mapping of `key: value`, not 4"),
        ("limits: {hours: 0}", "s.yaml:2: limits.hours: must be above 0 and at most 1,000,000,000, not 0"),
        ("limits: {hours: nan}", "s.yaml:2: limits.hours: must be a number or null, not 'nan'"),
        ("checkpoints: {retain: a}", "s.yaml:2: checkpoints.retain: must be reported or all or none, not 'a'"),
        ("search: true", "s.yaml:2: search: must be a mapping or null, not true"),
        (
            f"search:\n  {SPACE}\n  prune: half",
            "s.yaml:4: search.prune: must be true or false or median or halving, not 'half'",
        ),
        (
            "search:\n  space:\n    lr:\n      log: [a, 1]",
            "s.yaml:5: search.space.lr.log: must be a list with a number in each place, not ['a', 1]",
        ),
        (
            "search: {space: {width: {int: [1, 9], step: 0.5}}}",
            "s.yaml:2: search.space.width.step: must be a whole number, not 0.5",
        ),
        ("methods:\n  irm: 3", "s.yaml:3: methods.irm: must be a mapping of `key: value`, not 3"),
        ("track: [3]", "s.yaml:2: track: must be a mapping of `key: value`, not 3"),
        ("ridge: {}", "s.yaml:2: ridge: belongs to a spec with a `problem`, such as `problem: supervised`"),
        ("problem: supervised\ntrain:", "s.yaml:3: train: belongs to a spec without a `problem`"),
    ],
)
def test_a_fault_is_named_with_its_line_key_and_cause(text, message):
    with pytest.raises(InputError) as caught:
        parsed(f"data: linear\n{text}")
    assert str(caught.value) == message


def test_a_typo_is_reported_before_torch_is_imported():
    script = """
import sys, shiftsweep
try:
    shiftsweep.run({"data": "linear", "sedes": 1})
except shiftsweep.InputError as error:
    print(error, "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "spec: sedes: unknown key 'sedes'; did you mean 'seeds'? False\n"


def test_short_forms_and_empty_blocks():
    spec = parsed(
        "data: linear\nmodel:\nlimits:\nmetrics: mae\ntrack: wandb\ncheckpoints: {Retain: ALL}\ngrid: {lr: 1}"
    )
    assert (spec.model, spec.limits.failures, spec.metrics, spec.grid) == ({}, 5, ["mae"], {"lr": [1]})
    assert (spec.track, spec.checkpoints.retain) == ([{"name": "wandb"}], "all")
    from_numpy = Spec.parse(DATA | {"seeds": np.arange(2), "grid": {"lr": np.array([0.5])}, "ensemble": np.int64(2)})
    assert (from_numpy.seeds, from_numpy.grid, from_numpy.ensemble) == ([0, 1], {"lr": [0.5]}, 2)


@pytest.mark.parametrize("search", [None, {}, {"prune": True}, {"prune": "halving", "finalists": 2}])
def test_the_written_spec_depends_on_no_default(search):
    space = {"space": {"lr": {"log": [1e-3, 1]}}}
    given = DATA if search is None else DATA | {"search": space | search}
    spec = plan_sweep(open_spec(given), Path("unused")).spec
    written = spec.as_document()
    assert parsed(dump_yaml(written)).model_dump() == spec.model_dump()
    # These are left out when they are empty, as they have no default.
    assert Spec.model_fields.keys() - written.keys() <= {"penalty", "train", "problem", "ridge", "grid"}
    assert (written["seeds"], written["rule"], written["model"]["name"]) == ([0, 1, 2], "train_domain", "mlp")
    if search is not None:
        is_median = search.get("prune") is True
        switched_off = set() if "finalists" in search else {"finalist_seeds"} | ({"rungs"} if is_median else set())
        assert Search.model_fields.keys() - written["search"].keys() == switched_off
        assert written["search"]["prune"] == ("median" if is_median else "halving")


@pytest.mark.parametrize(
    ("document", "search"),
    [
        (DATA, {"prune-after": 0.2}),
        (DATA, {"minimize_weights": True}),
        (DATA | {"Rule": "leave-one-out"}, {}),
        ({"problem": "surface"}, {}),
    ],
)
def test_the_default_pruner_is_one_that_the_spec_can_have(document, search):
    search = Spec.parse(document | {"search": search | {"space": {"lr": {"log": [1e-3, 1]}}}}).search
    assert (search.prune, search.seeds) == ("median", [10_000])


def test_every_stored_spec_still_parses():
    stored = list(TESTS.glob("fixtures/**/spec.yaml"))
    assert stored
    for path in stored:
        assert open_spec(path).parse().methods
