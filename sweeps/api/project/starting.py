"""`shiftsweep init`: a project that runs as it is."""

import json
import os
from pathlib import Path

from shiftsweep.errors import InputError, SweepError
from shiftsweep.results.store.files import write_atomically

_STARTER = Path(__file__).with_name("starter")
_SCHEMA = "spec.schema.json"


def init(folder: str | os.PathLike[str] = ".") -> list[Path]:
    """Write a spec, with a data set, a model and a method to edit. Returns the files, and overwrites none."""
    place = Path(folder).expanduser()
    # The modules are stored as text, since they are the user's code and no part of this package.
    sources = {place / path.name.removesuffix(".txt"): path for path in sorted(_STARTER.glob("*.*"), reverse=True)}
    if taken := [path.name for path in (*sources, place / _SCHEMA) if os.path.lexists(path)]:
        raise InputError(f"{place}: it already has {', '.join(taken)}; name another folder")

    from shiftsweep.sweeps.api.project.json_schema import schema

    texts = {path: source.read_text("utf-8") for path, source in sources.items()}
    texts[place / _SCHEMA] = json.dumps(schema(), indent=1) + "\n"
    try:
        for path, text in texts.items():
            write_atomically(path, text)
    except SweepError as error:
        raise InputError(str(error)) from error
    return list(texts)
