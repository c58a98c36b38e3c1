"""What a study takes over from its run folder when the spec's space has changed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shiftsweep.errors import InputError, SettingError
from shiftsweep.results.store.columns import SettingColumns
from shiftsweep.results.store.records import FAILURES, Cell, Config, Proposal, Study, content_id
from shiftsweep.results.store.store import Store
from shiftsweep.sweeps.plan.search.points import Params, active, contains, few_points


class Inheritance:
    def __init__(self, store: Store | None, rule_code: str | None) -> None:
        self._store, plan = store, None
        with suppress(InputError):  # Claiming the folder will say what is wrong with it.
            plan = store.read_plan() if store else None
        cells = plan.cells if plan and plan.rule_code == rule_code else []
        self._studies = {_place(cell, study): study for cell in cells for study in cell.studies}

    def complete(self, cell: Cell, study: Study, config_of: Callable[[Params], Config]) -> Study:
        """With its inherited proposals on top of its `trials`, and no more trials than its space has points."""
        inherited = self._inherited(study, self._studies.get(_place(cell, study)), config_of)
        study = replace(study, inherited=inherited, trials=study.trials + len(inherited))
        if (points := few_points(study.space, study.trials)) is None:
            return study
        # A search that was not meant to cover its space may have repeated itself.
        made = {item["number"]: item["params"] for item in inherited}
        made |= {number: item.params for number, item in self._stored(study).items()}
        repeats = len(made) - len({content_id(params) for params in made.values()})
        trials = len(points) + repeats
        return replace(study, trials=trials, points=len(points)) if trials < study.trials else study

    def _stored(self, study: Study) -> dict[int, Proposal]:
        return self._store.read_proposals(study.study_id) if self._store else {}

    def _inherited(
        self, study: Study, earlier: Study | None, config_of: Callable[[Params], Config]
    ) -> list[dict[str, Any]]:
        if earlier is None or earlier.study_id == study.study_id:
            return earlier.inherited if earlier else self._stored_as_inherited(study)
        if self._stored(study):
            return self._stored_as_inherited(study)
        is_comparable = all(
            getattr(study, name) == getattr(earlier, name) for name in ("rule", "seeds", "rungs", "minimize_weights")
        )
        if not is_comparable or (study.space, study.starts) == (earlier.space, earlier.starts):
            return []
        found = {item.config_id: item for item in self._fitting(study, earlier, config_of)}
        return [
            replace(item, number=number, cohort=0, is_inherited=True, is_provisional=False).as_json()
            for number, item in enumerate(found.values())
        ]

    def _stored_as_inherited(self, study: Study) -> list[dict[str, Any]]:
        return [item.as_json() for _, item in sorted(self._stored(study).items()) if item.is_inherited]

    def _fitting(self, study: Study, earlier: Study, config_of: Callable[[Params], Config]) -> Iterator[Proposal]:
        """The earlier proposals that have a result, and that the new space could have made exactly."""
        assert self._store is not None
        made = {item["number"]: Proposal(**item) for item in earlier.inherited} | self._stored(earlier)
        for _, proposal in sorted(made.items()):
            record = None if proposal.error else self._store.read_record(proposal.all_trial_ids[0])
            if record is None or record.status in FAILURES:
                continue
            config = record.plan.config
            # A new dimension had one value all along.
            values = SettingColumns([config]).axis_values(config, study.space) | proposal.params
            unset = {name: _as_unset(item) for name, item in study.space.items() if values.get(name) is None}
            params = active(study.space, values | unset)
            with suppress(SettingError):
                fits = all(contains(study.space[name], value) for name, value in params.items())
                if fits and content_id(config_of(params)) == proposal.config_id:
                    yield replace(proposal, params=params)


def _as_unset(dimension: dict[str, Any]) -> Any:
    """A configuration leaves out a setting that is off, which a space writes as null, false or 0."""
    return next((value for value in dimension["values"] if not value), None)


def _place(cell: Cell, study: Study) -> str:
    return content_id([cell.label, cell.point, study.repeat])
