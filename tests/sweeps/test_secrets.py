"""Every value here is made up, and no address is contacted."""

from pathlib import Path

import pytest
from harness import command, tiny, write_spec
from leaky import VARIABLES

import shiftsweep
from shiftsweep.errors import scrub


@pytest.mark.usefixtures("undrawn_figures")
def test_no_secret_reaches_the_run_folder_the_report_or_the_terminal(monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    track = {"name": "leaky:Refused", "uri": "postgresql://me:FAKE-8@127.0.0.1/runs", "api_key": "FAKE-key-9"}
    spec = tiny(methods={"erm": {}, "bad": {"method": "leaky:Leaks"}}, seeds=1, track=[track])
    result = command("run", write_spec(spec), "--out", "run", "--no-ray")
    assert "['<MY_API_TOKEN>', '<PGPASSWORD>', '<MYSQL_PWD>'" in result.stderr
    assert "postgresql://me@127.0.0.1/runs refused <api_key> and <uri>" in result.stderr
    assert "FAKE" not in result.output + shiftsweep.load("run").trials.to_csv()
    assert [path for path in Path("run").rglob("*") if path.is_file() and b"FAKE" in path.read_bytes()] == []
    assert "uri: postgresql://me@127.0.0.1/runs" in Path("run/spec.yaml").read_text().replace("'", "")
    assert Path("given").read_text() == f"{track['uri']} {track['api_key']}"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgresql://me:a/b@c@host:5/db.", "at postgresql://me@host:5/db."),
        ("redis://:word@host", "redis://@host"),
        ("https://token@host/a", "https://host/a"),
        ("mysql://host/db?ssl=1&password=word&x=2", "mysql://host/db?ssl=1&password=&x=2"),
        ("http://host:80/@me abfs://runs@lab/a", "http://host:80/@me abfs://runs@lab/a"),
        ("word of a wordy FAKE%2Fkey%3D%3D", "<DB_PASS> of a wordy <A_KEY>"),
        ("/home/me/token is a tokenizer", "/home/me/token is a tokenizer"),
    ],
)
def test_what_is_hidden_and_what_is_not(text, shown, monkeypatch):
    variables = {"DB_PASS": "word", "A_KEY": "FAKE/key==", "HF_TOKEN_PATH": "/home/me/token", "TOKENIZER": "tokenizer"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert scrub(text) == shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--set=data.url=mysql://me:FAKE@127.0.0.1/a"], "data.url: has an address with a password"),
        (
            ["submit", "--slurm", "--dry-run", "--set=track={name: mlflow, uri: 'mysql://me:FAKE@127.0.0.1/a'}"],
            "track.uri",
        ),
    ],
)
def test_a_password_that_would_have_to_be_stored_is_refused(arguments, words):
    result = command(*arguments, write_spec(tiny()))
    assert (result.exit_code, words in result.stderr, "FAKE" in result.output) == (2, True, False), result.output
