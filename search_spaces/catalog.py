"""The presets: specs that ship with the package. The first line of each is its summary."""

from pathlib import Path

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name

_FOLDER = Path(__file__).parent / "presets"


def preset_texts() -> dict[str, str]:
    paths = sorted(_FOLDER.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


def presets(name: str | None = None) -> dict[str, str] | str:
    """A summary of each preset by name, or the YAML of the one named."""
    texts = preset_texts()
    if name is None:
        return {preset: text.splitlines()[0].removeprefix("# ") for preset, text in texts.items()}
    found = find_name(name, texts)
    if found is None:
        raise InputError(describe_unknown("preset", name, texts))
    return texts[found]
