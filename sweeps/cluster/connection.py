"""Ray's Jobs client, with one clear line for each way in which it cannot connect."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from shiftsweep.errors import InputError, one_line, scrub
from shiftsweep.sweeps.executors.on_ray.compat import JobClientHooks, quiet_uploads, temporary_environment

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 300


class RefusedError(RuntimeError):
    """The dashboard answered with an error."""


class Client(JobClientHooks, JobSubmissionClient):
    def request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        # Ray sets no limit, and a tunnel whose far end is gone accepts a connection and then says nothing.
        limits = (_CONNECT_SECONDS, _CONNECT_SECONDS if "version" in endpoint else _ANSWER_SECONDS)
        if isinstance(options.get("data"), bytes):
            # The first limit also holds for sending: for all of a bytes object, but for each block of a file.
            options["data"], limits = io.BytesIO(options["data"]), (_ANSWER_SECONDS, _ANSWER_SECONDS)
        options.setdefault("timeout", limits)
        return super().request(method, endpoint, **options)

    def raise_refusal(self, response: requests.Response) -> NoReturn:
        last_line = next(reversed(response.text.strip().splitlines()), "")
        raise RefusedError(f"status {response.status_code}: {scrub(last_line)[:400]}")

    def stream_log_file(self, node_id: str, name: str) -> Iterator[bytes]:
        query = {"node_id": node_id, "filename": name, "lines": -1, "timeout": 3600}
        with self.request("GET", "/api/v0/logs/file", params=query, stream=True) as response:
            response.raise_for_status()
            yield from response.iter_content(2**20)


@contextmanager
def connect(address: str | None) -> Iterator[Client]:
    url = _as_url(address or os.environ.get("RAY_API_SERVER_ADDRESS") or DEFAULT_ADDRESS)
    quiet_uploads()
    try:
        yield _open(url)
    except AuthenticationError:
        fault = "the cluster refused the token" if _token_header() else "this machine has no token"
        advice = "~/.ray/auth_token or RAY_AUTH_TOKEN must hold the one that the cluster was started with"
        raise InputError(f"{url}: {fault}; {advice}") from None
    except RefusedError as error:
        raise InputError(f"{url}: the cluster answered with {error}") from None
    except (ConnectionError, requests.RequestException) as error:
        if isinstance(error, BrokenPipeError):
            raise
        advice = "is `ray dashboard cluster.yaml` running? A sweep that was submitted goes on without it"
        raise InputError(f"{url}: no Ray dashboard answers there; {advice}") from None


def _open(url: str) -> Client:
    # Ray would let these variables overrule the address that was asked for.
    with temporary_environment({"RAY_API_SERVER_ADDRESS": url, "RAY_ADDRESS": url}):
        try:
            return Client(url, headers=_token_header())
        except (RuntimeError, KeyError, TypeError) as error:
            raise InputError(f"{url}: what answers there is not a Ray dashboard ({one_line(error)})") from None


def _token_header() -> dict[str, str]:
    """Ray's client sends its token only under RAY_AUTH_MODE=token, which a laptop need not have set."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    token = os.environ.get("RAY_AUTH_TOKEN") or (path.read_text(errors="replace") if path.is_file() else "")
    token = token.strip().removeprefix("\ufeff")
    if not (token.isascii() and token.isprintable()):
        raise InputError("the Ray token must be one line of plain text")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _as_url(address: str) -> str:
    if "@" in address:
        raise InputError("--address takes no credentials; the token comes from ~/.ray/auth_token or RAY_AUTH_TOKEN")
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise InputError(f"--address {address}: write the dashboard's address, such as {DEFAULT_ADDRESS}")
