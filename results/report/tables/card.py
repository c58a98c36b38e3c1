"""The tables of the data card, as text."""

from shiftsweep.results.store.attachments import Card, ColumnSummary, EnvironmentSummary
from shiftsweep.wording import amount


def card_tables(card: Card) -> list[tuple[list[str], list[list[str]]]]:
    """The headers and the rows of each."""
    environments = [[e.name, f"{e.rows:,}", _percent(e.missing_share), _target(e)] for e in card.environments]
    columns = [[c.name, c.kind, _percent(c.missing_share), _values(c)] for c in card.columns]
    both = [
        (["environment", "rows", "missing", "target"], environments),
        (["column", "kind", "missing", "values"], columns),
    ]
    return [(headers, rows) for headers, rows in both if rows]


def _target(environment: EnvironmentSummary) -> str:
    if not environment.class_shares:
        return f"mean {amount(environment.mean or 0)}, sd {amount(environment.deviation or 0)}"
    shares = ", ".join(f"{name}: {share:.0%}" for name, share in environment.class_shares)
    return f"{shares}, …" if environment.has_more_classes else shares


def _values(column: ColumnSummary) -> str:
    if column.categories:
        names = ", ".join(column.categories)
        return f"{names}, … ({column.category_count:,})" if column.category_count > len(column.categories) else names
    if column.lowest is None or column.highest is None:
        return "none"
    return " to ".join(
        end if isinstance(end, str) else amount(end, 6, separator="") for end in (column.lowest, column.highest)
    )


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
