"""Each view's path, and the function that gathers what its template shows.
It may import the rest of results, and ui/watching.
"""

from collections.abc import Callable
from typing import Any

from shiftsweep.results.ui.views import overview, ridges, search, trial, trials
from shiftsweep.results.ui.views.visit import Visit

VIEWS: dict[str, tuple[str, Callable[[Visit], dict[str, Any]]]] = {
    "overview": ("", overview.gather),
    "trials": ("trials", trials.gather),
    "trial": ("trials/{trial}", trial.gather),
    "search": ("search", search.gather),
    "ridges": ("ridges", ridges.gather),
}
