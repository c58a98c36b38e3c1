"""The manual's code blocks, and following a tutorial as its reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness import TESTS, command

ROOT = TESTS.parent
CLUSTER_PART = "\n## On a cluster\n"
_SHORTER = ["--set", "train.steps=20", "--set", "seeds=2"]


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)


def tutorial(name):
    return (ROOT / f"docs/tutorials/{name}.md").read_text("utf-8")


def save_files(text):
    """A block whose first line is `# name.py` or `# name.yaml` is that file."""
    for _, code in blocks(text):
        if named := re.match(r"# (\w+\.(py|yaml))\n", code):
            Path(named[1]).write_text(code)


def follow(text, run_line):
    """Returns all that was printed. Ray's own commands would rent machines, and are left out."""
    save_files(text)
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    lines = [line for language, code in blocks(text) if language == "sh" for line in code.splitlines()]
    return "".join(run_line(line) for line in lines if not line.startswith("ray "))


def in_a_shell(line):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ended = subprocess.run(
        line, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}, check=False
    )
    assert ended.returncode == 0, (line, ended.stderr)
    return ended.stderr + ended.stdout


def shortened(line):
    """In this process, with less training."""
    program, *arguments = shlex.split(line)
    if program != "shiftsweep":
        return in_a_shell(line)
    further = {
        "run": [*_SHORTER, "--no-ray"],
        "compare": [*_SHORTER, "--set", "seeds=1", "--set", "nested=false", "--no-ray"],
        "submit": [*_SHORTER, "--set", "seeds=1"],
    }
    ended = command(*arguments, *further.get(arguments[0], ()))
    assert ended.exit_code == 0, (line, ended.stderr)
    return ended.stderr + ended.stdout


def misquoted(text, printed):
    """The quoted lines that were not printed. Numbers are left out, since they depend on the processor."""

    def words(line):
        return " ".join(re.sub(r"[-+−]?\d[\d.,]*|─+", " ", line).split())

    quoted = [line for language, code in blocks(text) if language == "text" for line in code.splitlines()]
    return [line for line in quoted if words(line) not in words(printed)]
