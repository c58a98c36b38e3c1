"""What a study takes over from its run folder when the spec's space has changed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from shiftsweep.errors import SettingError
from shiftsweep.results.store.columns import SettingColumns
from shiftsweep.results.store.config import TrialConfig, content_id
from shiftsweep.results.store.records import FAILURES, Cell, Proposal, Study
from shiftsweep.sweeps.plan.search.points import Params, active, contains, few_points
from shiftsweep.sweeps.plan.search.studies import study_key
from shiftsweep.sweeps.plan.stored_sweep import StoredSweep


class Inheritance:
    def __init__(self, stored: StoredSweep, rule_code: str | None) -> None:
        self._store = stored.store
        cells = stored.plan.cells if stored.plan and stored.plan.rule_code == rule_code else []
        self._studies = {_place(cell, study): study for cell in cells for study in cell.studies}
        self._by_key = {(cell.config.key, study_key(study)): study for cell in cells for study in cell.studies}

    def complete(self, cell: Cell, study: Study, config_of: Callable[[Params], TrialConfig]) -> Study:
        """With its inherited proposals on top of its `trials`, and no more trials than its space has points."""
        study = self._under_its_stored_name(cell, study, config_of)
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

    def _under_its_stored_name(self, cell: Cell, study: Study, config_of: Callable[[Params], TrialConfig]) -> Study:
        """A migration may have changed the keys that a stored study's id was made from."""
        earlier = self._by_key.get((cell.config.key, study_key(study)))
        if earlier is None or earlier.study_id == study.study_id:
            return study
        assert self._store is not None
        # The cell has only the lowest corner of the space, so the trials must show that the rest is the same too.
        for proposal in self._stored(earlier).values():
            record = None if proposal.error else self._store.read_record(proposal.all_trial_ids[0])
            try:
                if record and record.plan.config.key != config_of(proposal.params).key:
                    return study
            except SettingError:
                return study
        return replace(study, study_id=earlier.study_id)

    def _stored(self, study: Study) -> dict[int, Proposal]:
        return self._store.read_proposals(study.study_id) if self._store else {}

    def _inherited(
        self, study: Study, earlier: Study | None, config_of: Callable[[Params], TrialConfig]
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
        found = dict(self._fitting(study, earlier, config_of))
        return [
            asdict(replace(item, number=number, cohort=0, is_inherited=True, is_provisional=False))
            for number, item in enumerate(found.values())
        ]

    def _stored_as_inherited(self, study: Study) -> list[dict[str, Any]]:
        return [asdict(item) for _, item in sorted(self._stored(study).items()) if item.is_inherited]

    def _fitting(
        self, study: Study, earlier: Study, config_of: Callable[[Params], TrialConfig]
    ) -> Iterator[tuple[str, Proposal]]:
        """The earlier proposals that have a result, and that the new space could have made exactly, by their keys."""
        assert self._store is not None
        made = {item["number"]: Proposal(**item) for item in earlier.inherited} | self._stored(earlier)
        for _, proposal in sorted(made.items()):
            record = None if proposal.error else self._store.read_record(proposal.all_trial_ids[0])
            if record is None or record.status in FAILURES:
                continue
            config = record.plan.config
            # A new dimension had one value all along.
            values = SettingColumns([config]).axis_values(config, study.space) | proposal.params
            params = active(study.space, dict.fromkeys(study.space) | values)
            with suppress(SettingError):
                fits = all(contains(study.space[name], value) for name, value in params.items())
                if fits and config_of(params).key == config.key:
                    yield config.key, replace(proposal, params=params)


def _place(cell: Cell, study: Study) -> str:
    return content_id([cell.label, cell.point, study.repeat])
