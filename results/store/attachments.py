"""What a report needs to know of the data, which only the driver can read. Each is a file beside the plan."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class EnvironmentSummary:
    """A classification has the `class_shares` of its commonest classes, and a regression the target's moments."""

    name: str
    rows: int
    missing_share: float
    class_shares: list[tuple[str, float]] = field(default_factory=list)
    has_more_classes: bool = False
    mean: float | None = None
    deviation: float | None = None


@dataclass(frozen=True)
class ColumnSummary:
    """`categories` are the first few. `lowest` and `highest` are numbers, or dates and times in ISO's spelling."""

    name: str
    kind: str
    missing_share: float
    categories: list[str] = field(default_factory=list)
    category_count: int = 0
    lowest: float | str | None = None
    highest: float | str | None = None


@dataclass(frozen=True)
class Card:
    """What was read from a user's own files."""

    summary: str
    environments: list[EnvironmentSummary]
    columns: list[ColumnSummary]
    notes: list[str]
    warnings: list[str]
    has_leak: bool

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Card":
        environments = [
            EnvironmentSummary(**item | {"class_shares": [*map(tuple, item["class_shares"])]})
            for item in data["environments"]
        ]
        columns = [ColumnSummary(**item) for item in data["columns"]]
        return replace(cls(**data), environments=environments, columns=columns)


@dataclass(frozen=True)
class Samples:
    """Some of the data's images. Each of `rows` is a name, and a PNG in base64 of an image for each of its `labels`."""

    rows: list[list[str]]
    labels: list[list[float]]


@dataclass(frozen=True)
class Mistakes:
    """Of one trial in one test environment. `images` is a PNG in base64 of its most confident mistakes, side by side.

    `confusion` has a row for each true class, and is empty if there are too many. Each of `captions` is a true class,
    the predicted one, its probability and the file.
    """

    environment: str
    trial: str
    classes: list[str]
    confusion: list[list[int]]
    images: str
    captions: list[tuple[str, str, float, str]]


@dataclass(frozen=True)
class Ensemble:
    """A weighted average of trials that share a seed and their rows. `steps` has each one's selected step, by id.

    `weights` are in the same order, and may be 0. `scores` are by test environment and metric.
    """

    seed: int
    steps: dict[str, int]
    weights: list[float]
    val_loss: float
    scores: dict[str, dict[str, float]]

    @property
    def members(self) -> dict[str, float]:
        return {name: weight for name, weight in zip(self.steps, self.weights, strict=True) if weight}


@dataclass(frozen=True)
class ShiftAnalysis:
    """What differs between a table's sites. The `version` of the analysis decides what `findings` holds."""

    version: int
    data_id: str
    findings: dict[str, Any]


@dataclass(frozen=True)
class Group:
    """The `rows` of a class in which a shortcut holds, or fails. `images` is a PNG in base64 of those `shown`."""

    label: str
    holds: bool
    rows: int
    shown: int
    images: str


@dataclass(frozen=True)
class Shortcut:
    """`holds` has each environment, with the share of its rows in which the shortcut points to the right class.

    If a short `rule` describes it, the shares are the rule's, which matches it in the share `agreement` of the rows.
    The first `in_rule` of `columns` are in that rule, and the others go with the shortcut too. Images have a `sheet`.
    """

    holds: list[tuple[str, float]]
    rule: str = ""
    columns: list[str] = field(default_factory=list)
    in_rule: int = 0
    agreement: float = 1.0
    sheet: list[Group] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Shortcut":
        holds = [(name, share) for name, share in data["holds"]]
        return replace(cls(**data), holds=holds, sheet=[Group(**item) for item in data["sheet"]])


@dataclass(frozen=True)
class ShortcutAccount:
    """What the inferred shortcuts are. `rows` says in words which rows that is from, and `data_id` identifies them."""

    data_id: str
    rows: str
    shortcuts: list[Shortcut]


@dataclass(frozen=True)
class Attachments:
    """The `card` and the `samples` are known before the trials run, and the others after."""

    card: Card | None = None
    samples: Samples | None = None
    mistakes: list[Mistakes] = field(default_factory=list)
    ensembles: list[Ensemble] = field(default_factory=list)
    shift: ShiftAnalysis | None = None
    shortcuts: ShortcutAccount | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}


_PARSERS: dict[str, Callable[[Any], object]] = {
    "card": Card.from_json,
    "samples": lambda data: Samples(**data),
    "mistakes": lambda items: [Mistakes(**item) for item in items],
    "ensembles": lambda items: [Ensemble(**item) for item in items],
    "shift": lambda data: ShiftAnalysis(**data),
    "shortcuts": lambda data: ShortcutAccount(**data | {"shortcuts": [*map(Shortcut.from_json, data["shortcuts"])]}),
}


def parse_attachments(data: dict[str, Any]) -> dict[str, Any]:
    """Some of the fields of `Attachments`."""
    return {name: _PARSERS[name](value) for name, value in data.items() if value}
