"""The batch script. The user's text is in it only as quoted #SBATCH options, and as JSON that the shell passes on."""

import json
import re
import shlex
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from shiftsweep.errors import InputError
from shiftsweep.search_spaces.source import SpecSource
from shiftsweep.search_spaces.yaml_reader import parse_yaml

_SCRIPT = """\
#!/bin/bash
{directives}

# Commands that set up the environment, such as `module load`, can go here.

# This starts Ray on each node with a new token, runs the sweep below, and requeues the job if it is cut short.
exec {command} <<'END_OF_SWEEP'
{order}
END_OF_SWEEP
"""


@dataclass(frozen=True)
class Order:
    """The sweep that a job is to run. It travels inside the script, so later edits of the spec do not reach it.

    `spec` holds the lines of the spec after its overrides, and `spec_path` says where the user's modules are.
    """

    name: str
    working_folder: str
    run_folder: str
    log_folder: str
    data_dir: str | None
    spec_name: str
    spec_path: str | None
    overridden: list[str]
    spec: list[str]
    trusts_code: bool = False

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    @classmethod
    def from_json(cls, text: str) -> "Order":
        return cls(**json.loads(text))

    def open_spec(self) -> SpecSource:
        title = self.spec_path or self.spec_name
        document, _ = parse_yaml("\n".join(self.spec), lambda _: title)
        path = Path(self.spec_path) if self.spec_path else None
        return SpecSource(
            self.spec_name, title, document, path, overridden=list(self.overridden), trusts_code=self.trusts_code
        )


def job_name(sweep: str) -> str:
    return f"shiftsweep-{sweep}"


def choose_log_folder(*choices: Path) -> Path:
    """The first that Slurm can be told of. A backslash turns off its `%j`, and a line break ends a directive."""
    for folder in choices:
        if str(folder).isprintable() and "\\" not in str(folder):
            return folder
    raise InputError(f"{str(choices[0])!r}: Slurm cannot write a log under this name; submit from another folder")


def log_path(folder: str, sweep: str, number: str) -> str:
    return str(Path(folder, f"{job_name(sweep)}-{number}.log"))


def naming_options(order: Order) -> list[str]:
    pattern = log_path(order.log_folder.replace("%", "%%"), order.name, "%j")
    return [f"--job-name={job_name(order.name)}", f"--output={pattern}", "--open-mode=append"]


def python_command(module: str) -> list[str]:
    """With -P, a file in the working folder cannot shadow an installed module."""
    return [sys.executable, "-P", "-m", f"shiftsweep.sweeps.cluster.slurm.{module}"]


def write_script(options: list[str], order: Order) -> str:
    directives = "\n".join(f"#SBATCH {_quote(option)}" for option in options)
    # Every line of the JSON but its braces is indented, so none can end the here-document or be a directive.
    return _SCRIPT.format(directives=directives, command=shlex.join(python_command("batch")), order=order.as_json())


def _quote(option: str) -> str:
    """For sbatch, which unlike a shell expands nothing, and reads a backslash inside either kind of quotes."""
    return option if shlex.quote(option) == option else '"' + re.sub(r'(["\\])', r"\\\1", option) + '"'
