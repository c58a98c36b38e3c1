"""Replayed steps against the steps as they are written, on the CPU and on CUDA. It needs only torch and pytest."""

import gc
import itertools
import random
import weakref
from dataclasses import dataclass, replace

import pytest
import torch
import user_methods
from dann import DANN
from jtt import JTT
from plugins import Blobs, TiedConvNet, with_attributes
from reference import DEVICES, DIGITS, NEEDS_CUDA
from torch import nn

from shiftsweep.core import MLP, Algorithm, Environment, Trial, make_recipe
from shiftsweep.core.algorithms.registry import METHODS
from shiftsweep.core.datasets.lazy import LazyRows
from shiftsweep.core.datasets.on_device import join_rows, to_device
from shiftsweep.core.engine.arithmetic import gpu_arithmetic
from shiftsweep.core.engine.replay import compiling
from shiftsweep.core.engine.replay.graphs import make_replayer
from shiftsweep.core.engine.replay.streams import TrialStream
from shiftsweep.core.engine.squared_norm import squared_norm
from shiftsweep.core.models.resnet import ResNet
from shiftsweep.core.ridge import ModelProblem, curvature, replayed_curvature, ridge_search
from shiftsweep.core.ridge.lanczos import Lanczos
from shiftsweep.core.training.training_loop import TrainingLoop

SMALL = DIGITS.map(lambda env: Environment(env.inputs[:40], env.targets[:40]))
LAZY = SMALL.map(
    lambda env: Environment(LazyRows(env.inputs.__getitem__, torch.arange(len(env)), (2, 8, 8)), env.targets)
)


@dataclass(frozen=True)
class Attention:
    def build(self, input_shape, outputs):
        block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        return nn.Sequential(nn.Flatten(1, 2), block, nn.Flatten(), nn.Linear(128, outputs))


CASES = {
    "paper": {"method": "sparse_irm", "schedule": "authors_code", "lr_decay": "cosine"},
    "balanced": {"method": "sparse_irm", "schedule": "balanced", "lr_decay": "cosine", "batch_size": 16},
    "columns": {"method": "sparse_rex", "keep_columns": 20, "initial_score": 0.5, "optimizer": "sgd"},
    "mrm": {"method": "mrm", "warmup_steps": 3, "sparse": True},
    "multiclass": {"method": "fishr", "data": Blobs("multiclass", 3).build(0)},
    "regression": {"method": "bayesian_irm", "data": Blobs("regression").build(0), "scale_draws": 2},
    "dropout": {"method": "group_dro", "model": TiedConvNet(), "sparse": True, "batch_size": 16},
    "resnet": {"method": "sparse_irm", "model": ResNet(width=2), "batch_size": 8, "steps": 16},
    "attention": {"method": "irm", "model": Attention()},
    "files": {"method": "irm", "data": LAZY, "batch_size": 16},
    "averaged": {"method": "sparse_irm_rex", "schedule": "averaged", "batch_size": 8, "penalty_batch_size": 16},
    "bf16": {"method": "sparse_irm", "precision": "bf16"},
    "dann": {"method": DANN},
    "jtt": {"method": JTT, "batch_size": 16},
    "annealed": {"method": user_methods.Annealed},
}
SHORT = {
    "ridge_rider": {"ridge_steps": 3, "first_updates": 2, "updates": 1},
    "custom": {"penalty": user_methods.feature_gap},
    "sparse_custom": {"penalty": user_methods.feature_gap},
    "oracle": {"data": SMALL},
    "swad": {"swad_every": 4},
    "diwa": {"diwa_runs": 2},
    "xrm": {"xrm_twin_steps": 3},
    "logit_adjustment": {"data": with_attributes(Blobs("multiclass", rows=16).build(0))},
}


def start(device, replay, method="sparse_irm", model=None, data=SMALL, seed=0, **settings):
    recipe = make_recipe(method, **{"steps": 24, "eval_every": 4, "keep": 0.5, "penalty_weight": 10} | settings)
    return Trial(model or MLP(8), data, recipe, seed=seed, device=device, replay=replay)


def finish(trial, until=None):
    while not trial.finished and trial.steps_done != until:
        trial.advance()
    return trial


def losses(trial):
    return [value for row in trial.history.values() for key, value in row.items() if key[2] == "loss"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_replayed_steps_equal_the_written_ones_and_resume_exactly(case, device):
    replayed = start(device, True, **CASES[case])
    saved = finish(replayed, until=12).save()
    assert finish(replayed).replay.notes == []
    assert replayed.replay.replayed_steps >= replayed.steps_done / 2
    assert replayed.save() == finish(start(device, False, **CASES[case])).save()
    resumed = start(device, True, **CASES[case])
    resumed.restore(saved)
    assert finish(resumed).save() == replayed.save()


@NEEDS_CUDA
@pytest.mark.parametrize("method", METHODS)
def test_every_built_in_method_replays_on_cuda_and_resumes_exactly(method):
    """tests/core/test_contract.py does the same on a CPU."""
    case = {"method": method, "data": Blobs("multiclass", rows=16).build(0), "dfr_on_classes": True}
    case |= SHORT.get(method, {})
    replayed = start("cuda", True, **case)
    replayed.advance()
    resumed = start("cuda", True, **case)
    resumed.restore(replayed.save())
    assert finish(resumed).save() == finish(replayed).save() == finish(start("cuda", False, **case)).save()
    assert replayed.replay is None or replayed.replay.notes == []


@pytest.mark.parametrize("case", ["paper", "balanced", "columns", "mrm", "multiclass", "files", "annealed"])
def test_a_static_step_has_the_numbers_of_the_cpus_own(case):
    static, native = (losses(finish(start("cpu", replay, **CASES[case]))) for replay in (False, None))
    assert static == pytest.approx(native, rel=1e-3)


@pytest.mark.parametrize(("case", "comparisons"), [({"method": "erm"}, 4), ({"method": user_methods.Spread}, 6)])
def test_a_stretch_is_recorded_once_and_then_runs_python_only_to_compare(case, comparisons, monkeypatch):
    calls, take_step = [], TrainingLoop.take_step
    monkeypatch.setattr(TrainingLoop, "take_step", lambda trainer: calls.append(None) or take_step(trainer))
    trial = finish(start("cpu", True, eval_every=8, **case))
    # The first step creates the optimiser's state. The second is rehearsed and recorded.
    assert (len(calls), trial.replay.replayed_steps) == (3 + comparisons, 23)


@pytest.mark.parametrize("case", ["multiclass", "annealed"])
def test_a_comparison_keeps_the_record_of_a_step_that_replaces_tensors(case):
    trial = finish(start("cpu", True, **CASES[case] | {"steps": 40, "warmup_steps": 0}), until=16)
    record = trial.replay._current
    assert record[0].moved
    assert finish(trial, until=20).replay._current is record


@pytest.mark.parametrize("device", DEVICES)
def test_neighbours_in_other_lanes_change_nothing(device):
    cases = [CASES["dropout"] | {"seed": seed, "steps": 12} for seed in range(3)]
    trial_streams, trials = [TrialStream(torch.device(device)) for _ in cases], []
    for trial_stream, case in zip(trial_streams, cases, strict=True):
        with trial_stream.turn():
            trials.append(start(device, True, **case))
    for _, (trial_stream, trial) in itertools.product(range(12), zip(trial_streams, trials, strict=True)):
        with trial_stream.turn():
            trial.step()
            if trial.evaluation_due:
                trial.evaluate()
    assert [trial.save() for trial in trials] == [finish(start(device, True, **case)).save() for case in cases]


def scaled_by(factor):
    members = {"loss": lambda _, step: step.risks.mean() + step.risks[0] * factor(step)}
    return dataclass(frozen=True)(type("Mine", (Algorithm,), members))


def count_in_state(step):
    step.state["count"] = step.state.get("count", 0) + 1
    return step.state["count"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("factor", "cause"),
    [
        (lambda step: step.risks[1].item(), "reads a tensor's value"),
        (lambda step: step.risks.tolist()[1], "reads a tensor's value"),
        (lambda step: step.outputs[0][step.targets[0] == 1].mean(), "depends on a tensor's values"),
        (lambda step: step.number / 10, "computes with the step's number"),
        (lambda step: 0.5 * (step.number % 20 == 0), "computes with the step's number"),
        (lambda step: random.random(), "random numbers from Python"),
        (lambda step: torch.rand((), generator=torch.Generator().manual_seed(1)), "Generator of its own"),
        (count_in_state, "state['count'] keeps changing in Python"),
    ],
)
def test_a_step_that_is_not_static_goes_on_as_written_and_says_why(factor, cause, device):
    trial = finish(start(device, True, scaled_by(factor)))
    (note,) = trial.replay.notes
    assert cause in note
    assert trial.save() == finish(start(device, False, scaled_by(factor))).save()


@pytest.mark.parametrize("device", DEVICES)
def test_a_counter_in_a_methods_closure_moves_once_in_each_step(device):
    def counting():
        calls = itertools.count()
        return scaled_by(lambda step: next(calls) // 9)

    trial = finish(start(device, True, counting()))
    assert "`calls` in test_a_counter" in trial.replay.notes[0]
    assert trial.save() == finish(start(device, False, counting())).save()


def test_a_failed_capture_leaves_the_trial_as_it_was(monkeypatch):
    def fail(work, *_):
        work()
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr("shiftsweep.core.training.replaying.make_replayer", fail)
    trial = finish(start("cpu", True, **CASES["dropout"]))
    assert ["stream is capturing" in note for note in trial.replay.notes] == [True]
    assert trial.save() == finish(start("cpu", False, **CASES["dropout"])).save()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", [None, "tf32", "bf16"])
@pytest.mark.long
def test_a_step_is_compiled_whole_and_once_for_all_trials_of_a_shape(device, precision, monkeypatch):
    monkeypatch.setattr(compiling, "_compiled", {})
    if device == "cpu":  # It is traced and made functional, but code would need a C++ compiler and a minute.
        if precision == "tf32":
            pytest.skip("TF32 is a GPU's")
        compile_now = torch.compile
        monkeypatch.setattr(
            torch, "compile", lambda step, options, **rest: compile_now(step, backend="aot_eager", **rest)
        )
    case = {"schedule": "paper", "warmup_steps": 0, "steps": 8, "precision": precision, "model": MLP(8, depth=1)}
    for seed, changes in enumerate([{}, {"lr": 0.002, "penalty_weight": 3.5, "l2": 0.01, "keep": 0.2, "mask_lr": 0.1}]):
        compiled, plain = (finish(start(device, True, seed=seed, compile=on, **case | changes)) for on in (True, False))
        assert compiled.replay.notes == []
        assert losses(compiled) == pytest.approx(losses(plain), rel=0.02 if precision else 1e-4)
    assert len(compiling._compiled) == 1


def test_a_step_that_does_not_compile_is_still_replayed(monkeypatch):
    monkeypatch.setattr("shiftsweep.core.training.replaying.compile_trace", lambda *_: 1 / 0)
    trial = finish(start("cpu", True, "irm", compile=True))
    assert trial.replay.notes == ["its steps are not compiled: ZeroDivisionError: division by zero"]
    assert trial.replay.replayed_steps > 18


@pytest.mark.parametrize("precision", [None, "tf32"])
def test_the_old_and_new_tf32_switches_agree_and_are_put_back(precision):
    backends = torch.backends

    def switches():
        new = [switch.fp32_precision for switch in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)]
        return backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32, *new

    before = switches()
    with gpu_arithmetic(precision):
        assert switches() == (bool(precision), bool(precision), *[precision or "ieee"] * 3)
    assert switches() == before


@NEEDS_CUDA
def test_a_convolution_on_cuda_has_full_precision_unless_tf32_is_asked_for():
    inputs, kernel = torch.randn(64, 64, 32, 32, device="cuda"), torch.randn(64, 64, 3, 3, device="cuda")
    with gpu_arithmetic(None):
        assert (torch.conv2d(inputs, kernel) - torch.conv2d(inputs.double(), kernel.double())).abs().max() < 2e-3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["paper", "balanced", "dann"])
def test_a_checkpoint_of_replayed_steps_opens_on_a_cpu(case, device):
    there, here = finish(start(device, True, **CASES[case]), until=16), start("cpu", None, **CASES[case])
    here.restore(there.save())
    assert all(torch.equal(mask.cpu(), here.masks()[name]) for name, mask in there.masks().items())
    assert here.evaluate() == pytest.approx(there.history[16], rel=1e-4)
    assert losses(finish(here)) == pytest.approx(losses(finish(there)), rel=0.05)


def test_a_replayed_trial_is_freed_without_the_collector():
    finish(start("cpu", True, batch_size=16))
    gc.disable()
    try:
        trial = finish(start("cpu", True, batch_size=16))
        held = [weakref.ref(item) for item in (trial, trial.model, trial.replay)]
        del trial
        assert [item() for item in held] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("device", ["meta", DEVICES[1]])
def test_trials_share_one_copy_of_the_data_while_any_needs_it(device, monkeypatch):
    monkeypatch.setattr(type(DIGITS), "__post_init__", lambda splits: None)  # A meta tensor has no values to check.
    copies = weakref.WeakValueDictionary()
    first, second = (to_device(DIGITS, torch.device(device), copies, "digits") for _ in range(2))
    batches = [join_rows([env.inputs for env in data.train.values()]) for data in (first, second)]
    assert batches[0].untyped_storage() is batches[1].untyped_storage()
    assert second.test["reversed"].flipped is first.test["aligned"].inputs
    other = to_device(replace(DIGITS), torch.device(device), copies, "others")
    assert other.val["env0"].inputs is not first.val["env0"].inputs
    del first, second, other, batches
    assert not copies


def test_joined_rows_are_their_concatenation():
    parts = list(torch.arange(60.0).view(10, 2, 3)[1:].split([2, 3, 4]))
    for given in (parts, parts[1:], parts[::2], parts[::-1], [part.mT for part in parts]):
        assert torch.equal(join_rows(given), torch.cat(given))


def test_the_squared_norm_and_its_derivatives_are_those_of_the_plain_sum():
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 2), (4,), ())]
    torch.testing.assert_close(squared_norm(tensors), sum(tensor.square().sum() for tensor in tensors))
    assert torch.autograd.gradcheck(lambda *given: squared_norm(given), tensors)
    assert torch.autograd.gradgradcheck(lambda *given: squared_norm(given), tensors)


@pytest.mark.parametrize("rank", [3, 12])
def test_products_taken_ahead_change_no_lanczos_step(rank):
    factor = torch.randn(12, rank, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    found = []
    for at_once in (1, 5):
        lanczos = Lanczos(lambda vector: factor @ (factor.T @ vector), torch.ones(12).double(), 9, at_once)
        while lanczos.extend():
            pass
        found.append((lanczos.size, *lanczos.ritz()))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.filterwarnings("error:the Hessian's products are not replayed")
@pytest.mark.parametrize("device", DEVICES)
def test_replayed_hessian_products_give_the_same_ridges(device, monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(128, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    rows = (SMALL.train["env0"].inputs.double(), SMALL.train["env0"].targets)
    problem = ModelProblem(model, nn.functional.cross_entropy, rows, rows).to(torch.device(device))
    found, calls, loss = [], [], curvature.live_gradient
    monkeypatch.setattr(curvature, "live_gradient", lambda *given: calls.append(None) or loss(*given))
    for devices in ((), {device}):
        monkeypatch.setattr(replayed_curvature, "REPLAYING_DEVICES", devices)
        calls.clear()
        settings = {"rides": 2, "ride_steps": 20, "step_size": 0.01, "finish_steps": 1, "hessian": "approximate"}
        rides = ridge_search(problem, **settings).rides
        found.append((len(calls), [ride.loss for ride in rides]))
    assert found[1][1] == pytest.approx(found[0][1], rel=1e-8)
    assert found[1][0] < found[0][0] - 10


@NEEDS_CUDA
def test_a_capture_that_cuda_refuses_does_no_harm_to_the_next():
    device, values = torch.device("cuda"), torch.ones(2**24, device="cuda")
    with pytest.raises(RuntimeError):
        make_replayer(lambda: [values.sum().cpu()], False, device)
    assert make_replayer(lambda: [values.sum()], False, device)()[0].item() == 2**24
    unused = torch.empty(2**28, device="cuda")
    reserved = torch.cuda.memory_reserved()
    del unused
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < reserved
