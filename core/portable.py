"""A trained model as plain data: a list of known layers and their tensors, shrunk where that is possible."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from timeit import timeit
from typing import Any, cast

import torch
from torch import Tensor, nn

from shiftsweep.core.algorithms.baselines.forest import Forest, Vote
from shiftsweep.core.algorithms.baselines.majority import Constant
from shiftsweep.core.algorithms.estimators.fitted import FittedEstimator
from shiftsweep.core.checks import check_range
from shiftsweep.core.engine.chain import Link, find_chain
from shiftsweep.core.engine.shrinking import Shrinker
from shiftsweep.core.evaluation.blending import blend
from shiftsweep.core.evaluation.calibration import Adjustment, Calibration
from shiftsweep.core.models.backbone import Architecture, Backbone
from shiftsweep.core.models.table_net import TableNet
from shiftsweep.core.models.text_architecture import TextArchitecture
from shiftsweep.core.models.text_backbone import TextBackbone, TextFeatures
from shiftsweep.core.seeding import CPU
from shiftsweep.core.sparsity.column_mask import GATE
from shiftsweep.core.sparsity.cutting import all_tensors, cut_unread, resize
from shiftsweep.core.sparsity.units import Units
from shiftsweep.core.tasks import Task

# The layers that can be stored, with the arguments that their tensors do not give away.
_ARGUMENTS: dict[type[nn.Module], tuple[str, ...]] = {
    **dict.fromkeys([nn.Linear, nn.Flatten, nn.ReLU, nn.SiLU, nn.Tanh, nn.Sigmoid], ()),
    **dict.fromkeys([nn.BatchNorm1d, nn.BatchNorm2d], ("eps",)),
    **dict.fromkeys([nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d], ("output_size",)),
    nn.Conv2d: ("stride", "padding", "dilation", "padding_mode"),
    nn.LeakyReLU: ("negative_slope",),
    nn.ELU: ("alpha",),
    nn.GELU: ("approximate",),
    nn.Softplus: ("beta", "threshold"),
    nn.MaxPool2d: ("kernel_size", "stride", "padding", "dilation", "ceil_mode"),
    nn.AvgPool2d: ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override"),
}
_FEWEST_TIMINGS, _TIMED_SECONDS = 3, 0.03
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.AlphaDropout)


@dataclass(frozen=True)
class Layer:
    """`kind` is a class of `torch.nn`, or `select`, `gate`, `forest`, `vote`, `table_net`, `backbone` or `calibration`.

    It is `text_features` for a text encoder, `blend` for an ensemble, `constant` if it ignores its inputs, and `model`
    if it needs its code. No file can hold an `estimator`. A network has the argument `is_cut` if it has lost units.
    """

    kind: str
    arguments: dict[str, Any]
    tensors: dict[str, Tensor]


class _Select(nn.Module):
    def __init__(self, places: Tensor) -> None:
        super().__init__()
        self._places = places

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.flatten(1)
        # In onnxruntime, gathering all inputs would take longer than a small network does.
        return flat if len(self._places) == flat.shape[1] else flat.index_select(1, self._places)


class _Gate(nn.Module):
    def __init__(self, is_open: Tensor) -> None:
        super().__init__()
        self._is_open = is_open

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self._is_open


class _Calibrated(nn.Module):
    def __init__(self, calibration: Calibration, outputs: int) -> None:
        super().__init__()
        self._adjustment, self._outputs = Adjustment(calibration), outputs

    def forward(self, inputs: Tensor) -> Tensor:
        return self._adjustment.apply(inputs.reshape(-1, self._outputs))


class _Ensemble(nn.Module):
    def __init__(self, members: list[nn.Module], task: Task, weights: list[float]) -> None:
        super().__init__()
        self._members, self._task = nn.ModuleList(members), task
        self._weights = torch.tensor(weights, dtype=torch.float64)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = torch.stack([member(inputs).reshape(-1, self._task.outputs) for member in self._members])
        return blend(outputs, self._weights, self._task)


def as_ensemble(members: list[list[Layer]], task: Task, weights: list[float] | None = None) -> Layer:
    described = [[{"kind": layer.kind, "arguments": layer.arguments} for layer in layers] for layers in members]
    tensors = {
        f"{member}.{index}.{name}": tensor
        for member, layers in enumerate(members)
        for index, layer in enumerate(layers)
        for name, tensor in layer.tensors.items()
    }
    weights = weights or [1 / len(members)] * len(members)
    return Layer("blend", {"task": asdict(task), "members": described, "weights": weights}, tensors)


def as_layer(backbone: Backbone | TextFeatures) -> Layer:
    precision = (backbone.backbone if isinstance(backbone, TextFeatures) else backbone).precision
    optional = {"precision": precision} if precision else {}
    if isinstance(backbone, TextFeatures):
        # The tokenizer is part of the preprocessing.
        architecture = asdict(replace(backbone.backbone.architecture, tokenizer=""))
        described = {"architecture": architecture, "widths": backbone.widths, "texts": backbone.texts}
        return Layer("text_features", described | optional, dict(backbone.state_dict()))
    arguments = {"architecture": asdict(backbone.architecture), "size": backbone.size, "frozen": backbone.frozen}
    return Layer("backbone", arguments | optional, dict(backbone.state_dict()))


def calibration_layer(calibration: Calibration, task: Task) -> Layer:
    return Layer("calibration", {"calibration": asdict(calibration), "outputs": task.outputs}, {})


def _members(ensemble: Layer) -> list[list[Layer]]:
    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in ensemble.tensors.items() if name.startswith(prefix)}

    return [
        [Layer(**layer, tensors=under(f"{member}.{index}.")) for index, layer in enumerate(layers)]
        for member, layers in enumerate(ensemble.arguments["members"])
    ]


@torch.no_grad()
def to_layers(
    model: nn.Module, masks: Mapping[str, Tensor], input_shape: tuple[int, ...]
) -> tuple[list[Layer], Tensor]:
    """The layers of `model` under `masks`, and which of the flat inputs they look at. It alters `model`."""
    for name, mask in masks.items():
        model.get_parameter(name).mul_(mask)
    smaller = _smaller_tensors(model, masks)
    used, layers = torch.ones(input_shape, dtype=torch.bool), []
    if GATE in masks:
        used, model = model.get_submodule("gate")(used) != 0, model.get_submodule("model")
        layers = [Layer("gate", {}, {"is_open": used})]
    only = model[0] if type(model) is nn.Sequential and len(model) == 1 else None
    if isinstance(only, Forest):
        return [Layer("vote" if isinstance(only, Vote) else "forest", {}, dict(only.named_buffers()))], used.flatten()
    if isinstance(only, Constant):
        return [Layer("constant", {}, {"answer": only.answer.data})], used.flatten()
    if isinstance(only, FittedEstimator):
        return [Layer("estimator", {"fitted": only}, {})], used.flatten()
    if isinstance(model, TableNet):
        return [*layers, _cut(smaller, model, Layer("table_net", {}, dict(model.state_dict())))], used.flatten()
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) in _DROPOUTS:
                setattr(parent, name, nn.Identity())
    if isinstance(backbone := getattr(model, "backbone", None), Backbone | TextFeatures):
        head = all_tensors(model.get_submodule("head"))
        last = Layer("Linear", {}, {name: smaller.get(own, own).detach() for name, own in head.items()})
        return [*layers, _cut(smaller, backbone, as_layer(backbone)), last], used.flatten()
    links = find_chain(model, input_shape)
    if links is None:
        return [*layers, _cut(smaller, model, Layer("model", {}, dict(model.state_dict())))], used.flatten()
    return _shrunk(model, links, used.flatten(), layers)


def _smaller_tensors(model: nn.Module, masks: Mapping[str, Tensor]) -> dict[Tensor, Tensor]:
    """Under a mask on units, what is left of each tensor that loses any."""
    small = cut_unread(model, units.groups, masks).tensors({}) if (units := Units.of(model)) else {}
    return {own: small[name] for name, own in all_tensors(model).items() if name in small}


def _cut(smaller: Mapping[Tensor, Tensor], module: nn.Module, whole: Layer) -> Layer:
    own = all_tensors(module)
    if not any(tensor in smaller for tensor in own.values()):
        return whole
    tensors = whole.tensors | {name: smaller.get(tensor, tensor).detach() for name, tensor in own.items()}
    return Layer(whole.kind, whole.arguments | {"is_cut": True}, tensors)


def _shrunk(model: nn.Module, links: list[Link], used: Tensor, layers: list[Layer]) -> tuple[list[Layer], Tensor]:
    first, starts_flat = f"{links[0].name}.weight", type(links[0].layer) is nn.Linear
    if starts_flat:
        links[0].layer.weight.mul_(used)
    weights: dict[str, Tensor] = {f"{link.name}.weight": link.layer.weight for link in links}
    small = Shrinker(model, links, {name: weight != 0 for name, weight in weights.items()}).tensors(weights)
    if starts_flat:
        used = small[first].any(dim=0)
        places = used.nonzero()[:, 0] if used.any() else torch.tensor([0])  # A layer cannot be empty.
        layers, small[first] = [Layer("select", {}, {"places": places})], small[first][:, places]
    for name, module in model.named_modules(remove_duplicate=False):
        if type(module) in _ARGUMENTS:
            tensors = {key.rpartition(".")[2]: value for key, value in small.items() if key.rpartition(".")[0] == name}
            arguments = {key: getattr(module, key) for key in _ARGUMENTS[type(module)]}
            layers.append(Layer(type(module).__name__, arguments, tensors))
    return layers, used


def from_layers(layers: list[Layer], build_model: Callable[[], nn.Module]) -> nn.Module:
    return nn.Sequential(*(_module(layer, build_model) for layer in layers)).eval()


@torch.no_grad()
def time_exported(model: nn.Module, masks: Mapping[str, Tensor], rows: Tensor) -> float:
    """The microseconds that the layers of `model` under `masks` take for `rows`, on one thread of the CPU."""
    spare, rows, threads = copy.deepcopy(model).cpu(), rows.to(CPU), torch.get_num_threads()
    layers, _ = to_layers(spare, {name: mask.cpu() for name, mask in masks.items()}, tuple(rows.shape[1:]))
    network = from_layers(layers, lambda: spare.get_submodule("model" if GATE in masks else ""))
    try:
        torch.set_num_threads(1)
        network(rows)
        start, times = time.thread_time(), list[float]()
        while len(times) < _FEWEST_TIMINGS or sum(times) < _TIMED_SECONDS:
            times.append(timeit(lambda: network(rows), number=1))
        # A busy machine lengthens a long call by the clock, but hardly its CPU time.
        return 1e6 * min(*times, (time.thread_time() - start) / len(times) or math.inf)
    finally:
        torch.set_num_threads(threads)


def _empty_backbone(arguments: dict[str, Any]) -> nn.Module:
    check_range("size", arguments["size"], 4, 2048)
    architecture = Architecture(**arguments["architecture"])
    return Backbone(architecture, arguments["size"], arguments["frozen"], precision=arguments.get("precision"))


def _text_features(layer: Layer) -> nn.Module:
    arguments, prefix = layer.arguments, "backbone.network."
    weights = {name.removeprefix(prefix): value for name, value in layer.tensors.items() if name.startswith(prefix)}
    architecture, scales = TextArchitecture(**arguments["architecture"]), layer.tensors.get("scales")
    backbone = TextBackbone(
        architecture, weights, scales is not None, arguments.get("precision"), "is_cut" in arguments
    )
    return TextFeatures(backbone, arguments["widths"], arguments["texts"], scales)


def _module(layer: Layer, build_model: Callable[[], nn.Module]) -> nn.Module:
    ours: dict[str, Callable[..., nn.Module]] = {"select": _Select, "gate": _Gate, "forest": Forest, "vote": Vote}
    ours["constant"] = Constant
    if layer.kind == "estimator":
        return cast(nn.Module, layer.arguments["fitted"])
    if layer.kind in ours:
        return ours[layer.kind](**layer.tensors)
    if layer.kind == "text_features":
        return _text_features(layer)
    if layer.kind == "calibration":
        return _Calibrated(Calibration(**layer.arguments["calibration"]), layer.arguments["outputs"])
    if layer.kind == "blend":
        members = [from_layers(layers, build_model) for layers in _members(layer)]
        return _Ensemble(members, Task(**layer.arguments["task"]), layer.arguments["weights"])
    if layer.kind == "table_net":
        return TableNet.from_tensors(layer.tensors)
    if layer.kind in ("model", "backbone"):
        built = build_model() if layer.kind == "model" else _empty_backbone(layer.arguments)
        if "is_cut" in layer.arguments:
            resize(built, layer.tensors)
        else:
            built.load_state_dict(layer.tensors)
        return built
    kind: Any = {known.__name__: known for known in _ARGUMENTS}[layer.kind]
    arguments, tensors = {key: layer.arguments[key] for key in _ARGUMENTS[kind]}, layer.tensors
    if kind in (nn.Linear, nn.Conv2d):
        outputs, inputs, *kernel = tensors["weight"].shape
        sizes = (inputs, outputs, kernel) if kernel else (inputs, outputs)
        module = kind(*sizes, bias="bias" in tensors, device="meta", **arguments)
    elif kind in (nn.BatchNorm1d, nn.BatchNorm2d):
        size = max(map(len, tensors.values()), default=1)
        module = kind(size, affine="weight" in tensors, track_running_stats="running_mean" in tensors, **arguments)
    else:
        module = kind(**arguments)
    module.load_state_dict(tensors, assign=True)
    return cast(nn.Module, module)
