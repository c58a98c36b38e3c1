"""A method and a tracker whose errors hold secrets, all of them made up."""

import os
from dataclasses import dataclass
from pathlib import Path

VARIABLES = {
    "MY_API_TOKEN": "FAKE-token-1",
    "PGPASSWORD": "FAKE2",
    "MYSQL_PWD": "FAKE\\pwd-3",
    "AZURE_STORAGE_KEY": "FAKE+key/4==",
    "AZURE_STORAGE_CONNECTION_STRING": "AccountName=lab;AccountKey=FAKE-5",
    "DATABASE_URL": "FAKE-url-6",
    "MLFLOW_TRACKING_URI": "mysql://me:FAKE-uri-7@127.0.0.1/runs",
}


@dataclass(frozen=True)
class Leaks:
    def loss(self, step):
        raise ValueError(f"cannot log in with {[os.environ[name] for name in VARIABLES]}")


@dataclass(frozen=True)
class Refused:
    uri: str
    api_key: str

    def log_trial(self, trial):
        Path("given").write_text(f"{self.uri} {self.api_key}")
        raise ConnectionError(f"{self.uri} refused {self.api_key} and {self.uri.split(':')[2].partition('@')[0]}")
