import os
import secrets
import shutil
from dataclasses import dataclass
from typing import Any

from shiftsweep.errors import InputError
from shiftsweep.results.report.trackers.tracked_trial import TrackedTrial, plain_name


@dataclass(frozen=True)
class WeightsAndBiases:
    """A run for each trial, sent when it ends. The project is by default $WANDB_PROJECT, or else the sweep's name."""

    project: str | None = None
    entity: str | None = None
    offline: bool = False

    def destination(self) -> list[str | None]:
        return [os.environ.get(f"WANDB_{name}") for name in ("MODE", "BASE_URL", "ENTITY", "PROJECT")]

    def log_trial(self, trial: TrackedTrial) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
        import wandb

        mode: Any = "offline" if self.offline else wandb.setup().settings.mode
        is_online = mode not in ("offline", "dryrun", "disabled")
        if is_online and not wandb.login(prompt=False, verify=False):
            raise InputError("it is not logged in; run `wandb login`, or set WANDB_MODE=offline")
        trial.folder.mkdir(parents=True, exist_ok=True)
        # What is there already was cut short by a kill. The folders are named run-TIME-ID.
        for earlier in trial.folder.glob(f"wandb/offline-run-*-{trial.trial_id}*"):
            shutil.rmtree(earlier)
        if is_online and (begun := sorted(trial.folder.glob(f"wandb/run-*-{trial.trial_id}*"))):
            try:
                return self._send(trial, begun[-1].name.split("-", 2)[2], mode, resume=True)
            except wandb.errors.CommError as error:
                if "deleted" not in str(error):
                    raise
        # W&B never takes the id of a deleted run again, so the trial's id alone could serve only once.
        return self._send(trial, f"{trial.trial_id}-{secrets.token_hex(3)}", mode, resume=False)

    def _send(self, trial: TrackedTrial, run_id: str, mode: Any, resume: bool) -> None:
        import wandb

        with wandb.init(
            project=self.project or os.environ.get("WANDB_PROJECT") or plain_name(trial.sweep),
            entity=self.entity,
            id=run_id,
            name=trial.title,
            group=str(trial.settings["method"]),
            config=trial.settings,
            dir=trial.folder,
            mode=mode,
            resume="allow" if resume else None,
            reinit="create_new",
            # These would describe the driver, which did not train the trial.
            settings=wandb.Settings(console="off", disable_git=True, x_disable_stats=True, x_disable_meta=True),
        ) as run:
            first = run.step if run.resumed else 0
            for step, values in trial.points.items():
                if step >= first:
                    run.log(values, step=step)
            run.summary.update(trial.selected | {"status": trial.status})
