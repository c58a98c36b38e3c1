"""`init`, and the JSON Schema with its reference page."""

import json
import re
from pathlib import Path

import pytest
import reference_pages
from harness import TESTS, command, train_here
from jsonschema import Draft202012Validator

import shiftsweep
from shiftsweep.search_spaces.source import open_spec
from shiftsweep.search_spaces.yaml_reader import parse_yaml
from shiftsweep.sweeps.api.project import keys

ROOT = TESTS.parent


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_starter_project_runs_and_is_never_overwritten(validator):
    assert "shiftsweep run sweep.yaml" in command("init", "my project").stdout
    validator.validate(open_spec("my project/sweep.yaml").document)
    shorter = {"train.steps": 10, "search.trials": 2, "search.finalist_seeds": 1, "seeds": 2}
    run, _ = train_here("my project/sweep.yaml", "run", shorter)
    assert (run.ok, run.is_finished, list(run.against("erm").method)) == (True, True, ["erm", "risk_gap"])
    Path("my project/sweep.yaml").unlink()
    again = command("init", "my project")
    assert (again.exit_code, Path("my project/sweep.yaml").exists()) == (2, False)
    assert "it already has my_model.py" in again.stderr


def test_the_schema_accepts_every_spec_of_the_project(validator):
    texts = [shiftsweep.presets(name) for name in shiftsweep.presets()]
    texts += [
        path.read_text() for path in (*ROOT.glob("examples/*.yaml"), *TESTS.glob("fixtures/format-1/*/spec.yaml"))
    ]
    texts += [
        text for page in ROOT.glob("docs/**/*.md") for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    for text in texts:
        validator.validate(parse_yaml(text, str)[0])


@pytest.mark.parametrize(
    "fault",
    [
        {"sede": 1},
        {"train": {"setps": 1}},
        {"train": {"optimizer": "lion"}},
        {"model": {"widht": 1}},
        {"data": {"name": "linear", "label_noise": 0}},
        {"methods": ["emr"]},
        {"methods": {"irm": {"lr": "fast"}}},
        {"grid": {"width": [1.5]}},
        {"search": {"space": {"lr": {"log": [1]}}}},
        {"search": {"space": {"lr": {"log": [1, 2], "choice": [1]}}}},
        {"search": {"space": {}, "prune": "hyperband"}},
        {"resources": {"cpus": 0}},
    ],
)
def test_the_schema_refuses_a_slip(validator, fault):
    assert validator.is_valid({"data": "colored_digits"})
    assert not validator.is_valid({"data": "colored_digits"} | fault)


def test_the_reference_is_current():
    committed = {page.name: page.read_text("utf-8") for page in reference_pages.FOLDER.glob("*.md")}
    assert committed == reference_pages.pages(), "run `make reference`"


def test_the_spec_reference_is_printed_and_no_description_is_left_over():
    assert (ROOT / "docs/reference/spec.md").read_text("utf-8") == command("schema", "--markdown").stdout
    described = {block: set(texts) for block, texts in keys._descriptions().items()}
    assert described == {block: set(keys.spec_keys()[block]) for block in described}
