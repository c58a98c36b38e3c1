"""Leaving out or pooling the environments that have too few rows, and the rows that have none."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shiftsweep.errors import InputError
from shiftsweep.sweeps.data.columns import Column
from shiftsweep.sweeps.data.dataset import MAX_ENVIRONMENTS
from shiftsweep.sweeps.data.reading.text import quoted
from shiftsweep.wording import counted, first_few

SmallEnvs = Literal["drop", "pool"]

POOL = "(small environments)"
_MAX_NAMED = 50


def settle_small(
    environments: Column, least: int, choice: SmallEnvs | None, are_periods: bool
) -> tuple[Column, list[str]]:
    """The column, in which the rows to leave out are missing, and notes that say what was done."""
    names, values = environments.levels, environments.values
    sizes, lost = np.bincount(values[values >= 0], minlength=len(names)), int((values < 0).sum())
    small = np.flatnonzero(sizes < least).tolist()
    if not small and not (lost and choice):
        return environments, []
    if small and len(small) == len(names):
        advice = (
            "choose a longer --period" if are_periods else "choose a column such as the site, or a date with --period"
        )
        raise InputError(f"no environment of {quoted(environments.name)} has {least} rows with a target; {advice}")
    if len(names) - len(small) > MAX_ENVIRONMENTS:
        return environments, []  # No choice would help, and the sample says what does.
    counts = {place: counted(sizes[place], "row") if sizes[place] else "no row with a target" for place in small}
    named = first_few([f"{quoted(names[place])} ({count})" for place, count in counts.items()], _MAX_NAMED)
    total = int(sizes[small].sum()) + lost
    if choice is None:
        pooling = ", or pool them with --small-envs pool"
        if not are_periods and total < least:
            pooling = f" (--small-envs pool needs {least} rows in all)"
        if not are_periods and len(small) > _MAX_NAMED:
            pooling += ". If they are dates, group them with --period"
        raise InputError(
            f"an environment needs {least} rows with a target, and these have fewer: {', '.join(named)}; "
            f"leave them out with --small-envs drop{pooling}"
        )
    listing = ", ".join([*named, f"{counted(lost, 'row')} with no {quoted(environments.name)}"] if lost else named)
    levels = [name for name, size in zip(names, sizes, strict=True) if size >= least]
    # The last place is that of the rows with no environment.
    places: NDArray[np.intp] = np.append(np.where(sizes >= least, np.cumsum(sizes >= least) - 1, -1), -1)
    if choice == "drop" or not total:
        note = f"left out as too small: {listing}" + (f" ({total:,} rows in all)" if len(small) > _MAX_NAMED else "")
    elif are_periods:
        # Only neighbours can be joined, or the order of time would be lost.
        places[:-1] = np.maximum(np.cumsum(sizes >= least) - 1, 0)
        members = [
            [name for name, to in zip(names, places, strict=False) if to == place] for place in range(len(levels))
        ]
        levels = [f"{joined[0]} to {joined[-1]}" if len(joined) > 1 else joined[0] for joined in members]
        note = f"joined with a neighbouring period: {', '.join(named)}"
    elif total < least:
        raise InputError(
            f"--small-envs pool: {listing} would have only {counted(total, 'row')} together; give --small-envs drop"
        )
    else:
        places[places < 0] = len(levels)
        levels, note = [*levels, POOL], f"pooled as {POOL!r}: {listing}"
    return replace(environments, values=places[values], levels=levels), [note]
