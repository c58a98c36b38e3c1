"""A ridge search on a spec's own model and data: its ranking, its report and its exported solutions."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from generated import save_idx
from harness import TESTS, USER_MODEL, command, remove_calibration, ride_here, tiny, train_here
from planted import planted_table

import shiftsweep
from shiftsweep import InputError
from shiftsweep.core import MLP, ColoredDigits
from shiftsweep.core.datasets.mnist import load_mnist
from shiftsweep.core.ridge import ridge_search
from shiftsweep.core.ridge.problems import Supervised

MODEL = "model.safetensors"
SHORT = {"rides": 4, "ride_steps": 2, "step_size": 0.5, "finish_steps": 4, "finish_lr": 0.02, "hessian": "approximate"}


def table_spec(kind="binary", **changes):
    table = planted_table(60, 0)
    values = {"binary": table.ill, "multiclass": table.ill + (table.cause_1 > 0), "regression": 50 + 9 * table.cause_3}
    table.assign(ill=values[kind]).to_csv("sites.csv", index=False)
    data = {"name": "table", "files": ["sites.csv"], "target": "ill", "env": "site", "test_env": "west"}
    spec = {"problem": "supervised", "data": data, "model": {"width": 6, "depth": 1}, "ridge": SHORT}
    return spec | {"methods": ["ridge_rider"], "seeds": 1} | changes


def predictions(run, **options):
    saved = shiftsweep.export(run, MODEL, **options)
    remove_calibration(MODEL)
    return saved, shiftsweep.predict(MODEL, "sites.csv")


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_a_solution_keeps_its_score_and_an_ensemble_is_the_mean_of_its_members(kind):
    run, score = ride_here(table_spec(kind)), "rmse" if kind == "regression" else "accuracy"
    rides = run.ridges.set_index("fingerprint")
    assert shiftsweep.export(run, MODEL)["solutions"] == [rides.validation.idxmax()]
    saved, together = predictions(run, ensemble=3, within=9)
    assert (len(saved["solutions"]), saved["solutions"][0], saved["warnings"]) == (3, rides.validation.idxmax(), [])
    assert b'model_format":"7' in Path(MODEL).read_bytes()
    members = []
    for name in saved["solutions"]:
        members.append(predictions(run, solution=name)[1])
        assert members[-1].attrs["scores"]["west"][score] == pytest.approx(rides[f"test_{score}"][name], rel=1e-5)
    values = "prediction" if kind == "regression" else "^p_"
    mean = np.mean([member.filter(regex=values) for member in members], axis=0)
    np.testing.assert_allclose(together.filter(regex=values), mean, atol=1e-4)


def test_a_rides_test_score_is_the_mean_over_several_environments():
    spec = table_spec()
    run = ride_here(spec | {"data": spec["data"] | {"test_env": None}})
    each = run.ridges.filter(regex="^test/.*/accuracy$")
    assert len(each.columns) == planted_table(60, 0).site.nunique()
    assert (each.nunique(axis=1) > 1).any()
    assert list(run.ridges.test_accuracy) == pytest.approx(list(each.mean(axis=1)))
    assert shiftsweep.export(run, MODEL)["warnings"] == []


def test_an_ensemble_of_the_users_own_model_needs_its_code():
    Path("ridge_net.py").write_text(USER_MODEL)
    run = ride_here(table_spec(model="ridge_net:Net", methods=["random_restarts"]))
    finished = command("export", "run", "--out", MODEL, "--ensemble", 2, "--within", 1)
    assert "the mean of the solutions run" in finished.stdout
    with pytest.raises(InputError, match="give it as --model"):
        shiftsweep.predict(MODEL, "sites.csv")
    assert len(shiftsweep.predict(MODEL, "sites.csv", model="ridge_net:Net")) == 240
    saved = shiftsweep.export(run, MODEL, ensemble=4, within=0)
    assert set(saved["solutions"]) <= set(run.ridges.query("validation == validation.max()").fingerprint)
    assert "of the 4 members" in saved["warnings"][0]


def test_an_mnist_solution_predicts_from_bytes():
    folder = save_idx(Path("data/MNIST/raw"), rows=(200, 60)).parent.parent
    problem = {"name": "mnist", "width": 5, "val_size": 20, "init_variance": 1}
    run = ride_here({"problem": problem, "ridge": SHORT | {"rides": 1}, "seeds": 1}, data_dir=folder)
    shiftsweep.export(run, MODEL, method="ridge_rider", data_dir=folder)
    images = load_mnist(folder)[1][0]
    sizes, layers = [784, 5, 5, 10], []
    for inputs, outputs in pairwise(sizes):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.Tanh()]
    run.load_solution(model := torch.nn.Sequential(*layers[:-1]), method="ridge_rider")
    expected = model((images.flatten(1) / 255 - 0.1307) / 0.3081).softmax(dim=1).detach()
    np.testing.assert_allclose(shiftsweep.predict(MODEL, images.numpy()).filter(regex="^p_"), expected, atol=1e-5)


def test_what_cannot_be_exported_is_named():
    run = ride_here(table_spec())
    for options, message in [
        ({"solution": "9+"}, r"no ride '9\+' has a solution; the first are 0"),
        ({"ensemble": 1}, "at least 2"),
        ({"ensemble": 2, "solution": "0+"}, "either"),
        ({"within": 0.1}, "needs --ensemble"),
        ({"ensemble": 2, "within": float("nan")}, "at least 0"),
    ]:
        with pytest.raises(InputError, match=message):
            shiftsweep.export(run, MODEL, **options)
    for name, message in [("training", "this run trains"), ("ridges", "only the problems supervised and mnist")]:
        with pytest.raises(InputError, match=message):
            shiftsweep.export(TESTS / "fixtures/format-1" / name, MODEL, ensemble=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"problem": "surface"}, "data: belongs to a spec without a `problem`, or with `problem: supervised`"),
        ({"model": {"width": 0}}, "model.width"),
        ({"model": "shallow_conv"}, "takes images"),
        ({"problem": {"name": "supervised", "rank_by": "test"}}, "problem.rank_by: must be worst_env"),
        ({"problem": {"name": "supervised", "rank_by": "worst_group"}}, "rank_by: worst_group needs `groups"),
        ({"groups": "inferred", "data": {"name": "colored_digits", "train_agreement": [1]}}, "groups: inferring them"),
        ({"data": {"name": "colored_digits", "digits": [3, 3]}}, "data.digits: must be two different"),
    ],
)
def test_a_bad_spec_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        shiftsweep.dry_run(table_spec(**change))


@pytest.mark.parametrize("rank_by", ["worst_env", "train_domain"])
def test_the_next_branch_leaves_from_the_best_ranked_solution(rank_by):
    data = ColoredDigits(train_size=200, val_size=200, test_size=10).build(0)
    problem = Supervised(rank_by=rank_by).on(MLP(4, 1), data, 0)
    found = ridge_search(problem, order="validation", parallel=1, max_depth=3, **SHORT | {"rides": 6})

    def score(ride):
        network, environments = problem.network(ride.solution), [*data.val.values(), *data.shifted_val.values()]
        scores = [data.task.score(network(env.inputs), env.targets) for env in environments]
        return min(scores) if rank_by == "worst_env" else np.mean(scores[:2])

    assert [ride.validation for ride in found.rides] == pytest.approx([*map(score, found.rides)])
    for number, ride in enumerate(found.rides[1:], 1):
        parents = [earlier for earlier in (found.start, *found.rides[:number]) if earlier.ridges]
        assert ride.parent == max(parents, key=score).fingerprint


def test_one_tree_has_a_model_of_the_colour_and_one_of_the_shape():
    spec = yaml.safe_load(shiftsweep.presets("ridge-shortcut"))
    tree, restarts, _ = spec["methods"].values()
    methods = {"ridge_rider": tree | {"rides": 6}, "restarts": restarts | {"rides": 3}}
    run = ride_here(spec | {"methods": methods, "seeds": [100]})
    notes = {(row[0], row[-1]) for row in run.detail_tables(run.rules[0])[0].rows}
    assert {("ridge_rider", "ignores the shortcut"), ("ridge_rider", "follows the shortcut")} <= notes
    assert {note for method, note in notes if method != "ridge_rider"} == {"follows the shortcut"}
    counts = run.summary.query("rule == 'best_validation'").set_index(["metric", "method"])["mean"]
    assert list(counts["distinct_solutions"]) == [6, 3]
    assert counts["distinct_predictions", "ridge_rider"] > 1 == counts["distinct_predictions", "restarts"]
    # Three restarts cost less than the tree's first two rides, which both follow the colour.
    assert counts["distinct_at_equal_cost"].max() == 1
    best = f"{100 * counts['validation'].max():.1f}"
    assert f"Its validation accuracy is {best}%" in run.finding()
    assert run.table()["validation accuracy (%)"][0] == run.detail_tables(run.rules[0])[0].rows[0][4] == best
    assert {"Which solutions use the shortcut", "Distinct predictions against cost"} <= set(run.figures())


def inferring_spec(**data):
    spec = yaml.safe_load((TESTS.parent / "benchmarks/specs/ridge-inferred.yaml").read_text())
    data = spec["data"] | {"val_size": 400, "test_size": 100} | data
    ridge = spec["ridge"] | {"rides": 6, "ridges": 3, "tracking_products": 4}
    return spec | {"data": data, "ridge": ridge, "methods": ["ridge_rider"], "seeds": [101]}


def test_by_inferred_groups_a_tree_picks_the_shape_whatever_the_shifted_rows_are():
    run, other = ride_here(inferring_spec()), ride_here(inferring_spec(shifted_agreement=1), "other")
    decided = ["fingerprint", "validation", "chosen", "predicts_as"]
    assert run.ridges[decided].equals(other.ridges[decided])
    rides = run.ridges.set_index("fingerprint")
    assert rides.flip_rate[rides.chosen].item() < 0.2 < 0.9 < rides.flip_rate[rides.train_accuracy.idxmax()]
    assert rides.predicts_as[rides.chosen].item() != rides.predicts_as[rides.train_accuracy.idxmax()]
    assert shiftsweep.export(run, MODEL)["solutions"] == list(rides.index[rides.chosen])
    assert run.table().note[0] == ""


def test_with_no_shortcut_found_a_tree_ranks_by_the_mean_and_says_so():
    spec = inferring_spec(train_agreement=[0.9, 0.9])
    methods = {"inferred": {"method": "ridge_rider"}, "plain": {"method": "ridge_rider", "rank_by": "train_domain"}}
    run = ride_here(spec | {"methods": methods, "ridge": spec["ridge"] | {"rides": 2, "ride_steps": 1}})
    inferred, plain = (results.done[0] for results in run.cells)
    assert [ride["validation"] for ride in inferred.rides] == [ride["validation"] for ride in plain.rides]
    assert inferred.plan.rides_key != plain.plan.rides_key
    assert ["found no shortcut" in note for note in run.table().note] == [True, False]
    assert "cannot be compared" in run.finding()
    with pytest.raises(
        InputError, match="groups: belongs to a spec without a `problem`, or with `problem: supervised`"
    ):
        shiftsweep.dry_run({"problem": "surface", "groups": "inferred"})


def test_the_training_method_is_selected_by_inferred_groups():
    methods = {"ridge_rider": {"ridge_steps": 3, "first_updates": 2, "updates": 1}}
    data = {"name": "colored_digits", "train_size": 300, "val_size": 100, "test_size": 20, "train_agreement": [1, 0.6]}
    run, _ = train_here(tiny(data=data, methods=methods, train={}, groups="inferred", seeds=1), "run")
    (summary,) = run.summaries("worst_group")
    sides = run.cells[0].done[0].curves.columns("accuracy", "inferred")
    assert summary.estimates["selection_score"].mean == sides[summary.selected_steps[0].row].min()
