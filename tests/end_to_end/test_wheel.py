import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
from harness import TESTS


def test_the_wheel_built_from_the_sdist_runs_the_demo_beside_a_users_own_packages(tmp_path):
    def call(*command, **options):
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    # Without --wheel, `build` makes the sdist and then the wheel from it.
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", TESTS.parent)
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        *Path("dist").glob("*.whl"),
    )
    # Borrow the dependencies. A path in a .pth file does not bring that folder's own editable install.
    site = next(Path("env/lib").glob("*/site-packages")).absolute()
    (site / "dependencies.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    shutil.copy(TESTS / "sitecustomize.py", site)

    project = tmp_path / "project"
    for name in ("core", "results", "sweeps", "search_spaces"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise ImportError('the package of the user')")
    options = {"cwd": project, "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}}
    assert call(python, "-c", "import shiftsweep; print(shiftsweep.__file__)", **options).startswith(str(site))
    short = [f"--set={it}" for it in ("train.steps=8", "grid.width=[64,128]", "seeds=1", "resources.max_concurrent=1")]
    call(tmp_path / "env/bin/shiftsweep", "run", "demo", *short, **options)
    assert list(pd.read_parquet(project / "runs/demo/trials.parquet").status) == ["done"] * 8
    assert "data:image/png" in (project / "runs/demo/report.html").read_text()
    assert (site / "shiftsweep/py.typed").exists()
