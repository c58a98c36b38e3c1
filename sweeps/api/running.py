"""Running a sweep, or listing its trials. The command line is a thin layer over these functions."""

from pathlib import Path
from typing import TYPE_CHECKING

from shiftsweep.search_spaces.source import Overrides, SpecLike
from shiftsweep.sweeps.executors.driver import list_source, run_source
from shiftsweep.sweeps.executors.on_ray.ray_session import head_start
from shiftsweep.sweeps.plan.live.naming import open_with_objects

if TYPE_CHECKING:
    import pandas as pd

    from shiftsweep.results.report.run import Run


def run(
    spec: SpecLike,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    address: str | None = None,
    ray: bool = True,
    data_dir: str | Path | None = None,
    quiet: bool = False,
    trust_code: bool = False,
) -> "Run":
    """Run whatever `spec` asks for that the folder `out` does not hold yet, and write the report.

    `spec` is a file, a preset or a mapping. `overrides` are `KEY=VALUE` strings or a mapping of
    dotted keys. A trial that fails does not raise: see `Run.ok`. Nor does a limit: see `Run.stopped_by`.
    With `ray=False`, everything runs in this process. With `trust_code`, a run folder may import code that you
    have never run.
    """
    with head_start(ray, address):
        return run_source(open_with_objects(spec, overrides, trust_code), out, address, data_dir, quiet, ray=ray)


def dry_run(
    spec: SpecLike,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    data_dir: str | Path | None = None,
    estimate: bool = False,
    ray: bool = True,
    trust_code: bool = False,
) -> "pd.DataFrame":
    """Check `spec`, and return a DataFrame of its trials with their state in `out`. It writes nothing there.

    With `estimate`, a few steps are timed here, and `attrs["estimate"]` has `seconds`, `worker_seconds` and
    `peak_bytes`, unless nothing is left to run. With `ray=False`, that is the time in one process. If `out` holds a
    different sweep, `attrs["changes"]` says how. It starts no Ray.
    """
    return list_source(open_with_objects(spec, overrides, trust_code), out, data_dir, estimate, ray)
