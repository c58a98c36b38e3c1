"""What the command answers before any Ray starts."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness import tiny, write_spec

import shiftsweep
from shiftsweep.sweeps.cli.app import main


def test_help_imports_neither_torch_nor_ray():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shiftsweep", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "click" in imported) == (0, True)
    assert not imported & {"torch", "ray", "pandas"}


def test_a_bad_spec_exits_with_2_before_anything_starts():
    result = CliRunner().invoke(main, ["run", "demo", "--set", "train.keep=1e-9"])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert list(Path().iterdir()) == []


def test_a_dry_run_lists_the_trials():
    result = CliRunner().invoke(main, ["run", write_spec(tiny()), "--dry-run"])
    assert (result.stdout.count("sparse_irm"), result.stdout.splitlines()[-2]) == (2, "4 trials, 4 to run.")
    assert re.match(r"Estimate: about \d+ s .* MB", result.stdout.splitlines()[-1])
    assert list(Path().iterdir()) == [Path("sweep.yaml")]


def test_the_estimate_without_ray_is_for_one_worker():
    result = CliRunner().invoke(main, ["run", write_spec(tiny()), "--dry-run", "--no-ray"])
    assert re.search(r"about (\d+ s) on this machine with 1 worker \(\1 of work\)\. ", result.stdout)


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(shiftsweep.InputError, match="no Ray answers there"):
            shiftsweep.run(tiny(), "run", address=f"127.0.0.1:{closed.getsockname()[1]}")
