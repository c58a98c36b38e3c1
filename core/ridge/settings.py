"""The settings of a ridge search, and the methods that share its machinery."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from shiftsweep.core.checks import check_positive, check_range
from shiftsweep.errors import SettingError
from shiftsweep.names import require_name

MAX_RIDES = 100_000
# A dense Hessian of this size takes 200 MB, and its eigenvectors about a minute at every step.
MAX_EXACT_PARAMETERS = 5000
AUTO_EXACT_PARAMETERS = 200


@dataclass(frozen=True, kw_only=True)
class RidgeSettings:
    """Each setting is described in docs/reference/spec.md."""

    rides: int = 100
    max_depth: int = 3
    max_seconds: float | None = None
    order: Literal["breadth_first", "depth_first", "random", "lowest_loss", "validation"] = "breadth_first"
    parallel: int = 2
    merge_tolerance: float = 1e-3
    min_disagreement: float | None = None
    max_loss: float | None = None

    saddle_steps: int = 200
    entropy_weight: float = 1.0

    hessian: Literal["auto", "exact", "approximate"] = "auto"
    ridges: int = 10
    min_curvature: float = 1e-6
    group_tolerance: float = 0.0
    lanczos_steps: int = 60

    ride_steps: int = 20
    step_size: float = 0.1
    step_decay: bool = False
    resample: bool = False
    follow: Literal["overlap", "most_negative"] = "overlap"
    tracking: Literal["lanczos", "gradient"] = "lanczos"
    tracking_products: int = 40
    residual: float = 0.01
    stop_on_rise: bool = True
    stop_on_flat: bool = True
    min_overlap: float = 0.5

    finish_steps: int = 200
    finish_lr: float = 0.05
    finish_optimizer: Literal["sgd", "adam"] = "sgd"
    finish_decay: bool = False
    finish_at: Literal["every_ride", "leaves", "never"] = "every_ride"
    start_noise: float = 0.01
    saddle_noise: float = 0.01

    def __post_init__(self) -> None:
        check_range("rides", self.rides, 1, MAX_RIDES)
        check_range("max_depth", self.max_depth, 1, 1000)
        for key in ("ridges", "lanczos_steps", "tracking_products", "parallel"):
            check_range(key, getattr(self, key), 1, 10_000)
        for key in ("ride_steps", "finish_steps"):
            check_range(key, getattr(self, key), 1, 10_000_000)
        for key in ("step_size", "finish_lr"):
            check_positive(key, getattr(self, key))
        for key in ("merge_tolerance", "min_overlap", "group_tolerance", "residual"):
            check_range(key, getattr(self, key), 0, 1)
        for key in ("saddle_steps", "entropy_weight", "min_curvature", "start_noise", "saddle_noise"):
            check_range(key, getattr(self, key), 0)
        if self.max_seconds is not None:
            check_positive("max_seconds", self.max_seconds)
        if self.min_disagreement is not None:
            check_range("min_disagreement", self.min_disagreement, 0, 1)


RIDGE_SETTING_TYPES = get_type_hints(RidgeSettings)
_COUNTING = ("merge_tolerance", "min_disagreement", "max_loss")

_SHARED = ("rides", "max_seconds", *_COUNTING, "finish_steps", "finish_lr", "finish_optimizer", "finish_decay")
_SADDLE = ("saddle_steps", "entropy_weight")
# The settings that apply to each method.
RIDGE_METHODS = {
    "ridge_rider": tuple(field.name for field in fields(RidgeSettings) if not field.name.endswith("_noise")),
    "gradient_descent": (*_SHARED, "start_noise"),
    "gradient_descent_from_saddle": (*_SHARED, *_SADDLE, "saddle_noise"),
    "random_restarts": _SHARED,
    "random_directions": (*_SHARED, *_SADDLE, "ride_steps", "step_size", "step_decay", "resample", "finish_at"),
}


def resolve_settings(method: str, given: Mapping[str, Any], parameters: int) -> dict[str, Any]:
    """Every setting that applies to `method`, with `hessian: auto` decided by the number of parameters."""
    named = {require_name(key, "setting", key, RIDGE_SETTING_TYPES): value for key, value in given.items()}
    for key, value in named.items():
        if get_origin(hint := RIDGE_SETTING_TYPES[key]) is Literal:
            named[key] = require_name(key, key, value, get_args(hint))
        elif hint is int and isinstance(value, float) and value.is_integer():
            named[key] = int(value)
        elif not isinstance(value, hint | int if float in (hint, *get_args(hint)) else hint):
            raise SettingError(key, f"must be of type {getattr(hint, '__name__', hint)}, not {value!r}")
    settings = RidgeSettings(**named)
    resolved = {key: getattr(settings, key) for key in RIDGE_METHODS[method]}
    if resolved.get("hessian") == "auto":
        resolved["hessian"] = "exact" if parameters <= AUTO_EXACT_PARAMETERS else "approximate"
    if resolved.get("hessian") == "exact" and parameters > MAX_EXACT_PARAMETERS:
        raise SettingError(
            "hessian",
            f"{parameters:,} parameters are too many for the exact Hessian (the limit is "
            f"{MAX_EXACT_PARAMETERS:,}); use `approximate`",
        )
    return resolved
