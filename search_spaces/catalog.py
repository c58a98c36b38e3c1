"""The presets: specs that ship with the package. The first line of each is its summary."""

from pathlib import Path

from shiftsweep.errors import InputError
from shiftsweep.names import describe_unknown, find_name

_FOLDER = Path(__file__).parent / "presets"
# In the order in which they are listed.
PRESET_GROUPS = {
    "Start here": ["demo"],
    "A search": ["demo-search"],
    "A shortcut found from the training rows alone": ["cmnist-inferred"],
    "The benchmarks of the SparseIRM paper": [
        "cmnist-width",
        "full-cmnist",
        "cifar-mnist",
        "colored-object",
        "linear-recovery",
    ],
    "Real images, on a pretrained network": ["pacs", "pacs-finetune", "bar"],
    "Ridge Rider": ["ridge-surface", "ridge-cmnist", "ridge-shortcut", "ridge-trees"],
}


def preset_texts() -> dict[str, str]:
    names = [name for group in PRESET_GROUPS.values() for name in group]
    return {name: (_FOLDER / f"{name}.yaml").read_text(encoding="utf-8") for name in names}


def presets(name: str | None = None) -> dict[str, str] | str:
    """A summary of each preset by name, or the YAML of the one named."""
    texts = preset_texts()
    if name is None:
        return {preset: text.splitlines()[0].removeprefix("# ") for preset, text in texts.items()}
    found = find_name(name, texts)
    if found is None:
        raise InputError(describe_unknown("preset", name, texts))
    return texts[found]
