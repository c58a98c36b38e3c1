"""The settings of a learned mask. A named schedule supplies those that have no default here."""

from dataclasses import dataclass
from typing import Literal

from shiftsweep.core.checks import check_choices, check_positive, check_range
from shiftsweep.core.sparsity.masking import Keep, check_keep
from shiftsweep.errors import SettingError


@dataclass(frozen=True, kw_only=True)
class MaskSettings:
    keep: Keep
    mask_lr: float
    ramp_start: int
    ramp_end: int
    freeze_step: int | None
    temperature: float = 1.0
    final_temperature: float
    final_mask: Literal["top_k", "sample"]
    keep_columns: int | None = None
    initial_score: float | Literal["magnitude"] | None = None
    screen_columns: bool | None = None
    mask: Literal["weights", "units"] | None = None
    budget_of: Literal["weights", "operations"] | None = None

    def __post_init__(self) -> None:
        check_choices(self, MaskSettings)
        check_keep(self.keep)
        if self.keep_columns is not None:
            check_range("keep_columns", self.keep_columns, 1)
            if self.mask:
                raise SettingError("keep_columns", f"cannot stand beside `mask: {self.mask}`; give one of them")
        if self.counts_operations and self.mask != "units":
            raise SettingError("budget_of", "operations needs `mask: units`, as a mask on weights saves none")
        if self.initial_score is not None and self.initial_score != "magnitude":
            check_range("initial_score", self.initial_score, 0.001, 1)
        for key in ("mask_lr", "temperature", "final_temperature"):
            check_positive(key, getattr(self, key))
        check_range("ramp_start", self.ramp_start, 0)
        if self.ramp_end < self.ramp_start:
            raise SettingError("ramp_start", f"step {self.ramp_start} is after ramp_end ({self.ramp_end})")
        if self.freeze_step is not None and self.freeze_step < self.ramp_end:
            raise SettingError("freeze_step", f"step {self.freeze_step} is before ramp_end ({self.ramp_end})")

    @property
    def counts_operations(self) -> bool:
        return self.budget_of == "operations"

    def budget_at(self, step: int, final: int, total: int) -> int:
        """Dense until the ramp starts, then a cubic fall to the final budget."""
        if step >= self.ramp_end:
            return final
        if step <= self.ramp_start:
            return total
        left = (self.ramp_end - step) / (self.ramp_end - self.ramp_start)
        return final + round((total - final) * left**3)

    def temperature_at(self, step: int, steps: int) -> float:
        return self.temperature + (self.final_temperature - self.temperature) * step / steps
