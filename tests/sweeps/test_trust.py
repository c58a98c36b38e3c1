"""A run folder that someone else made imports nothing unasked. One's own needs no asking."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from harness import USER_MODEL, command, tiny, train_here, write_spec

import shiftsweep
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.sweeps.cluster import shipping
from shiftsweep.sweeps.plan import workplace

MODULE = USER_MODEL + "\nopen('imported', 'w').close()\n"
SPEC = tiny(data="linear", model="their_net:Net", methods=["erm"], seeds=1, train={"steps": 2})


@pytest.fixture(autouse=True)
def start_anew(monkeypatch, tmp_path):
    """Gives the function that makes this a new process of some user in some folder."""
    monkeypatch.setattr("shiftsweep.results.report.reporting.write_outputs", lambda run: None)
    path = [folder for folder in sys.path if folder not in workplace._added_paths]

    def start(user, folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"state-{user}"))
        monkeypatch.setattr(sys, "path", list(path))
        monkeypatch.setattr(workplace, "_added_paths", [])
        sys.modules.pop("their_net", None)
        Path("imported").unlink(missing_ok=True)

    return start


@pytest.fixture
def commands(start_anew):
    """All that import a run's code, for the run `lab/run` of the user `author`."""
    start_anew("author", "lab")
    Path("their_net.py").write_text(MODULE)
    (plan,) = train_here(SPEC, "run")[1]
    Path("run/best").mkdir()
    write_spec(SPEC, "run/best/erm.yaml")
    run = Path("run").absolute()
    return [
        ["export", run, "--out", "model.safetensors"],
        ["debug", run, plan.trial_id],
        ["run", run, "--no-ray"],
        ["run", run / "spec.yaml", "--dry-run"],
        ["submit", run / "best/erm.yaml", "--slurm", "--dry-run"],
    ]


def gather(source, trust_code=False):
    return shipping.gather(open_spec(source, (), trust_code), None, ()).files


@pytest.mark.parametrize("holder", ["lab", "lab/run", "desk"])
def test_someone_elses_code_is_imported_only_when_trusted(commands, start_anew, holder, tmp_path):
    start_anew("reader", "desk")
    shutil.move(tmp_path / "lab/their_net.py", tmp_path / holder / "their_net.py")
    for arguments in commands:
        result = command(*arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1), result.stderr
        assert "needs the code of 'their_net:Net'" in result.stderr
    with pytest.raises(shiftsweep.InputError, match="--trust-code"):
        gather(tmp_path / "lab/run")
    assert not Path("imported").exists()

    assert command(*commands[0], "--trust-code").exit_code == 0
    assert Path("imported").exists()
    start_anew("reader", "desk")
    assert command(*commands[1]).exit_code == (2 if holder == "lab/run" else 0)
    assert list(gather(tmp_path / "lab/run", trust_code=True)) == ["their_net.py"]


def test_ones_own_code_needs_no_asking_from_anywhere_but_a_namesake_in_the_run_does(commands, start_anew, tmp_path):
    for arguments in commands:
        start_anew("author", "desk")
        assert (command(*arguments).exit_code, Path("imported").exists()) == (0, True), arguments
    start_anew("author", "lab")
    Path("run/their_net.py").write_text(MODULE)
    assert (command(*commands[0]).exit_code, Path("imported").exists()) == (2, False)


def test_code_that_is_named_on_the_command_line_comes_from_the_working_folder(start_anew):
    start_anew("author", "lab")
    train_here(SPEC | {"model": {"width": 4}}, "run")
    Path("run/their_net.py").write_text("raise SystemExit(9)")
    start_anew("reader", "desk")
    Path("their_net.py").write_text(MODULE)
    assert command("run", "../lab/run", "--no-ray", "--set", "model=their_net:Net").exit_code == 0
    assert Path("imported").exists()


def test_a_run_that_names_no_code_puts_none_of_its_files_within_reach(start_anew):
    start_anew("author", "lab")
    train_here(SPEC | {"model": {"width": 4}}, "run")
    for folder in (".", "run"):
        Path(folder, "their_net.py").write_text(MODULE)  # As it might be named after what some library tries to import.
    for folder in ("desk", "lab/run"):
        start_anew("reader", folder)
        run = "../lab/run" if folder == "desk" else "."
        assert command("export", run, "--out", "model.safetensors").exit_code == 0
        assert command("run", run, "--no-ray").exit_code == (0 if folder == "desk" else 2)
        assert find_spec("their_net") is None
