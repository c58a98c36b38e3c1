import random

import pytest
import torch
from plugins import Blobs
from problems import Wells, classifier, model_problem, rows

from shiftsweep import InputError
from shiftsweep.core import MLP, ColoredDigits, Trial, make_recipe
from shiftsweep.core.ridge import ModelProblem, Problem, ridge_search
from shiftsweep.core.ridge.archive import Archive
from shiftsweep.core.ridge.descent import descend, find_saddle
from shiftsweep.core.ridge.diagnosis import digest_problem
from shiftsweep.core.ridge.problems import BinaryTree, LeverGame, Surface
from shiftsweep.core.ridge.rides import departure, sketch, take_ride
from shiftsweep.core.ridge.riding import ride_ridge
from shiftsweep.core.ridge.settings import RidgeSettings

QUICK = {"step_size": 0.25, "finish_steps": 60, "finish_lr": 0.1}
ORDERS = ["breadth_first", "depth_first", "random", "lowest_loss", "validation"]


def problem_of(loss, start):
    class Given(Problem):
        def initial(self):
            return torch.tensor(start, dtype=torch.float64)

        def loss(self, theta):
            return loss(theta)

    return Given()


def test_every_minimum_is_found_once():
    found = ridge_search(Wells(), **QUICK)
    minima = [tuple(ride.solution.round(decimals=3).tolist()) for ride in found.solutions if ride.loss < 1e-6]
    assert len(minima) == len(set(minima)) == 8
    assert found.same_as
    assert all(torch.allclose(found[a].solution, found[b].solution, atol=5e-3) for a, b in found.same_as.items())
    assert found["0+/0-/0+"].solution.tolist() == pytest.approx([1, -1, 1], abs=1e-3)


def test_the_surface_has_deep_minima_that_gradient_descent_misses():
    names = {
        method: {ride.identity for ride in ridge_search(Surface().build(0), method).solutions}
        for method in ("ridge_rider", "gradient_descent")
    }
    assert names["gradient_descent"] == {"shallow left", "shallow right"}
    assert names["ridge_rider"] == names["gradient_descent"] | {"deep up", "deep down"}


def test_the_lever_games_saddle_is_the_known_one():
    problem = LeverGame().build(3)
    chances = find_saddle(problem, RidgeSettings(**problem.defaults)).softmax(dim=0)
    torch.testing.assert_close(chances, (1 / problem._payoffs) / (1 / problem._payoffs).sum(), atol=1e-4, rtol=0)
    found = ridge_search(problem, rides=2)
    assert found.start.spectrum[:4] == pytest.approx([-0.0254, -0.0200, -0.0189, -0.0160], abs=1e-4)
    assert found["0+"].identity == "lever 9"


@pytest.mark.parametrize("seed", range(3))
def test_a_trees_paying_leaves_are_all_found(seed):
    problem = BinaryTree(depth=5).build(seed)
    theta = torch.randn(len(problem.initial())).double()
    assert float(problem._log_probabilities(theta).exp().sum()) == pytest.approx(1)
    assert len(ridge_search(problem, seed=seed).solutions) == problem.solution_count > 1


@pytest.mark.parametrize(
    ("loss", "settings", "reason", "end"),
    [
        (lambda x: -(x[0] ** 2), {}, "step_limit", 2.0),
        (lambda x: (x[0] ** 2 - 1) ** 2, {}, "curvature_ended", 0.6),
        (lambda x: (x[0] ** 2 - 1) ** 2, {"stop_on_flat": False}, "loss_rose", 1.0),
        (lambda x: -(x[0] ** 2) + 0 * (0.55 - x[0]).log(), {}, "not_finite", 0.5),
        (lambda x: -(x[0] ** 2) - x[1] ** 2 - 5 * x[0] ** 2 * x[1], {"min_overlap": 0.9}, "ridge_lost", 0.1),
    ],
)
def test_each_rule_ends_a_ride_by_its_name(loss, settings, reason, end):
    problem, along = problem_of(loss, [0.0, 0.0]), torch.tensor([1.0, 0.0]).double()
    trace = ride_ridge(problem, problem.initial(), along, RidgeSettings(hessian="exact", **settings), torch.Generator())
    assert (trace.stop_reason, float(trace.end[0])) == (reason, pytest.approx(end))


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_the_finish_matches_torchs_optimiser(name):
    problem, start = Wells(), torch.tensor([0.3, -0.2, 1.4]).double()
    settings = RidgeSettings(finish_optimizer=name, finish_decay=True, finish_steps=12)
    theta = start.clone().requires_grad_()
    optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[name]([theta], lr=settings.finish_lr)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    for _ in range(12):
        optimizer.zero_grad()
        problem.loss(theta).backward()
        optimizer.step()
        decay.step()
    torch.testing.assert_close(descend(problem, start, settings, torch.Generator()), theta.detach())


@pytest.mark.parametrize("order", ORDERS)
def test_the_order_in_which_rides_return_changes_nothing(order):
    given = QUICK | {"order": order, "rides": 14, "parallel": 3, "finish_steps": 20, "hessian": "exact"}
    settings, tensors, running, chance = RidgeSettings(**given), {}, [], random.Random(0)
    archive = Archive("ridge_rider", settings, seed=0, by_identity=False)
    while not archive.is_over:
        running += [archive.take() for _ in range(archive.ready)]
        job = running.pop(chance.randrange(len(running)))
        ride = take_ride(Wells(), "ridge_rider", settings, 0, job, departure(job, tensors.get(job.parent, {})))
        tensors[ride.fingerprint] = ride.tensors
        archive.add(ride)
    alone = ridge_search(Wells(), **given)
    assert [(r.fingerprint, r.loss) for r in archive.rides] == [(r.fingerprint, r.loss) for r in alone.rides]
    assert archive.same_as == alone.same_as


def test_the_orders_differ_as_named():
    def taken(order):
        return [ride.fingerprint for ride in ridge_search(Wells(), order=order, rides=4, parallel=1, **QUICK).rides]

    assert taken("breadth_first") == ["0+", "0-", "1+", "1-"]
    assert taken("depth_first") == ["0+", "0+/0+", "0+/0+/0+", "0+/0+/0-"]
    assert taken("lowest_loss") == taken("validation") == taken("depth_first") != taken("random")


def test_the_limits_on_depth_and_time_hold():
    assert max(ride.depth for ride in ridge_search(Wells(), max_depth=2, **QUICK).rides) == 2
    assert len(ridge_search(Wells(), max_seconds=1e-9, **QUICK).rides) == 1


def test_test_labels_choose_nothing():
    real, scrambled = (
        ridge_search(model_problem(targets), order="validation", max_depth=2, rides=6, finish_steps=5)
        for targets in (None, torch.zeros(90).long())
    )
    assert [ride.fingerprint for ride in real.rides] == [ride.fingerprint for ride in scrambled.rides]
    assert real.best.fingerprint == scrambled.best.fingerprint
    assert real.best.metrics != scrambled.best.metrics


class Signs(Wells):
    """Only the first two axes decide a prediction, and the second only one row in ten."""

    def predictions(self, theta):
        return (theta[[0] * 9 + [1]] > 0).long()


@pytest.mark.parametrize(("limit", "count"), [(None, 4), (0.1, 2), (1.0, 1)])
def test_solutions_with_different_weights_may_predict_alike(limit, count):
    found = ridge_search(Signs(), max_loss=1e-6, min_disagreement=limit, **QUICK)
    assert len(found.solutions) == 8
    assert len(set(found.predicts_as.values())) == count
    assert set(found.predicts_as) == {ride.fingerprint for ride in found.rides if ride.loss <= 1e-6}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("ridge_rider", {"saddle_steps": 3}),
        ("ridge_rider", {"resample": True, "stop_on_flat": False, "follow": "most_negative"}),
        ("random_directions", {"resample": True}),
        ("random_restarts", {}),
    ],
)
def test_the_cost_counts_every_backward_pass(method, settings, monkeypatch):
    passes, differentiate = [], torch.autograd.grad

    def counting(output, *arguments, **options):
        # A second pass starts from the gradient, or from the saddle's objective, which is its norm.
        passes.append(2 if output.ndim or "Sqrt" in output.grad_fn.name() else 1)
        return differentiate(output, *arguments, **options)

    monkeypatch.setattr(torch.autograd, "grad", counting)
    monkeypatch.setattr("shiftsweep.core.ridge.search.check_problem", lambda problem: 51)
    found = ridge_search(model_problem(), method, rides=2, finish_steps=7, hessian="approximate", **settings)
    assert sum(ride.gradients for ride in (found.start, *found.rides)) == sum(passes)


def test_a_larger_hessian_batch_costs_more():
    def cost(hessian_rows):
        loss, sizes = torch.nn.functional.cross_entropy, {"hessian_rows": hessian_rows, "batch_size": 10}
        problem = ModelProblem(classifier(), loss, rows(0), rows(1), **sizes)
        return ridge_search(problem, rides=1, finish_steps=1, hessian="approximate", lanczos_steps=20).start.gradients

    assert (cost(10), cost(40)) == (41, 164)


def test_random_restarts_draw_the_models_weights_anew():
    problem = model_problem()
    first, again = (ridge_search(problem, "random_restarts", rides=3, finish_steps=1) for _ in range(2))
    starts = torch.stack([problem.initial(), *(ride.tensors["end"] for ride in first.rides)])
    assert torch.pdist(starts).min() > 1
    assert starts.abs().max() <= 0.5  # nn.Linear's own bound for four inputs.
    assert all(torch.equal(a.solution, b.solution) for a, b in zip(first.rides, again.rides, strict=True))


def test_a_sketch_keeps_distances():
    a, b = torch.randn(2, 50_000, generator=torch.Generator().manual_seed(0))
    assert float((sketch(a) - sketch(b)).norm()) == pytest.approx(float((a - b).norm()), rel=0.15)


class OnlyOnce(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**2

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda x: (x**2).sum(), "no negative curvature"),
        (lambda x: x.log().sum(), "not finite at the start"),
        (lambda x: x.sum(), "not twice differentiable"),
        (lambda x: (x.abs() ** 1.5).sum(), "not twice differentiable"),
        (lambda x: OnlyOnce.apply(x).cos().sum(), "not twice differentiable"),
        (lambda x: x.detach().sum(), "not differentiable"),
        (lambda x: x**2, "one number"),
    ],
)
def test_a_problem_that_cannot_be_ridden_gets_a_clear_message(loss, message):
    with pytest.raises(InputError, match=message):
        ridge_search(problem_of(loss, [0.0, 0.0]))


def test_a_large_model_is_refused_the_exact_hessian():
    with pytest.raises(InputError, match="5,001 parameters are too many"):
        ridge_search(Wells(axes=5001), hessian="exact")


def test_the_users_model_is_left_as_it_was():
    model = classifier()
    before = [parameter.clone() for parameter in model.parameters()]
    ridge_search(ModelProblem(model, torch.nn.functional.cross_entropy, rows(0), rows(1)), rides=1, finish_steps=3)
    assert model.training
    assert all(map(torch.equal, before, model.parameters()))


def selectable_scores(trial):
    """The worst validation accuracy at each of the last six steps."""
    rows = [trial.advance() for _ in range(12)][6:]
    return [min(row["shifted_val", "shifted", "accuracy"], row["val", "env0", "accuracy"]) for row in rows]


@pytest.mark.parametrize("model", [MLP(16, 1), MLP(96)], ids=["narrow", "wide"])
def test_the_defaults_drop_the_shortcut_by_matching_the_hessians(model):
    data = ColoredDigits(test_size=10).build(0)
    trial = Trial(model, data, recipe := make_recipe("ridge_rider"), seed=0)
    assert recipe.general_settings()["select_from"] == 7
    assert max(selectable_scores(trial)) > 0.55
    if model.depth == 1:
        assert max(selectable_scores(Trial(model, data, make_recipe("ridge_rider", hessian_matching=0), seed=0))) < 0.3
    inputs, network = torch.cat([environment.inputs for environment in data.train.values()]), trial.model
    unit = network.apply_head(network.head, torch.ones(1, 1)).abs()
    torch.testing.assert_close(network(inputs).std(correction=0), unit.squeeze())


def test_some_step_must_be_matched():
    with pytest.raises(InputError, match=r"unmatched_steps: must be below ridge_steps \(12\)"):
        make_recipe("ridge_rider", unmatched_steps=12)


@pytest.mark.parametrize("settings", [{}, {"matching_lr": 0.002}, {"feature_scaling": "tanh", "unmatched_steps": 0}])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_the_method_resumes_exactly_with_three_environments(kind, settings):
    def new():
        recipe = make_recipe("ridge_rider", ridge_steps=4, first_updates=3, updates=2, **settings)
        return Trial(MLP(4, 1), Blobs(kind, environments=3).build(0), recipe, seed=0)

    whole, resumed = new(), new()
    whole.advance()
    whole.advance()
    resumed.restore(whole.save())
    assert [resumed.advance() for _ in range(2)] == [whole.advance() for _ in range(2)]
    assert resumed.save() == whole.save()


def binary_rows(dtype):
    inputs, targets = rows(0)
    return inputs, (targets == 0).to(dtype)[:, None]


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
@pytest.mark.parametrize("last", [torch.nn.Identity(), torch.nn.Sigmoid()])
def test_a_logit_and_a_probability_have_the_same_accuracy(dtype, last):
    torch.manual_seed(0)
    layer, (inputs, targets) = torch.nn.Linear(4, 1), binary_rows(dtype)
    problem = ModelProblem(torch.nn.Sequential(layer, last), torch.dist, (inputs, targets), (inputs, targets))
    assert problem.validation(problem.initial()) == float(((layer(inputs) > 0) == targets).double().mean())


@pytest.mark.parametrize(("shape", "target_shape"), [((1,), (1,)), ((3, 3), (3,))])
def test_counts_and_sequences_are_scored_by_their_loss(shape, target_shape):
    model = torch.nn.Sequential(torch.nn.Linear(4, torch.Size(shape).numel()), torch.nn.Unflatten(1, shape))
    data = (torch.randn(30, 4), torch.arange(30 * target_shape[0]).view(30, *target_shape) % 3)
    problem = ModelProblem(model, lambda outputs, _: outputs.square().mean(), data, data)
    assert problem.validation(problem.initial()) == pytest.approx(-float(problem.loss(problem.initial())))
    with pytest.raises(InputError, match="to classify"):
        ModelProblem(model, torch.dist, data, data, classifies=True)


def test_data_may_be_arrays_or_a_data_set_but_not_a_loader():
    inputs, targets = rows(0)
    dataset, model = torch.utils.data.TensorDataset(inputs, targets), classifier()
    problems = [
        ModelProblem(model, torch.nn.functional.cross_entropy, data, data)
        for data in (dataset, (inputs.double().numpy(), targets.numpy()))
    ]
    assert digest_problem(problems[0]) == digest_problem(problems[1])
    with pytest.raises(InputError, match="train must be a pair"):
        ModelProblem(model, torch.dist, torch.utils.data.DataLoader(dataset), dataset)


def test_a_problem_is_known_by_its_attributes_and_not_by_its_luck():
    class Lucky(Wells):
        def initial(self):
            return 0.01 * torch.randn(3).double()

    model = classifier()
    sizes = [ModelProblem(model, torch.nn.functional.cross_entropy, rows(0), rows(1), batch_size=n) for n in (100, 200)]
    assert digest_problem(sizes[0]) != digest_problem(sizes[1])
    assert digest_problem(Lucky()) == digest_problem(Lucky())


def test_wrong_arguments_are_named():
    class Wordy(Wells):
        def metrics(self, theta):
            return {"mood": "good"}

    assert len(ridge_search(Wells(), rides=1e0).rides) == 1
    for problem, given, message in [
        (Wells(), {"rides": "5"}, "rides: "),
        (Wells, {}, "instance"),
        (Wordy(), {}, "metrics"),
    ]:
        with pytest.raises(InputError, match=message):
            ridge_search(problem, **given)
