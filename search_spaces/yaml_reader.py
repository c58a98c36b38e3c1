"""YAML as people mean it: `1e-3` is a number, `no` is a word, and a repeated key is an error."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from shiftsweep.errors import InputError
from shiftsweep.search_spaces.decoding import decode

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000

KeyPath = tuple[str, ...]

_INTEGER = re.compile(r"[-+]?\d[\d_]{0,100}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a spec may have at most {MAX_BYTES:,} bytes")
    return decode(data)[0]


def parse_yaml(text: str, place: Callable[[int], str]) -> tuple[Any, dict[KeyPath, int]]:
    """The document's value and the line of each key. `place` words a line number for messages."""
    # Text pasted from a web page is often indented with no-break spaces.
    text = text.replace("\u00a0", " ")
    try:
        _check_depth(text, place)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        if "'\\t'" in cause:
            cause = "YAML does not allow a tab here; use spaces"
        if text.lstrip().startswith("```"):
            cause = "it is inside a Markdown code fence; remove the lines with ```"
        raise InputError(f"{place(line)}: not valid YAML: {cause}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{place(line)}: not a text file: it holds a control character") from error
    converter = _Converter(place)
    return (None if root is None else converter.convert(root, ())), converter.lines


def _check_depth(text: str, place: Callable[[int], str]) -> None:
    """PyYAML composes by recursion, so measure the nesting on its flat event stream first."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{place(line)}: nested more than {MAX_DEPTH} levels deep")


class _Converter:
    def __init__(self, place: Callable[[int], str]) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._place = place
        self._count = 0

    def convert(self, node: yaml.Node, path: KeyPath, depth: int = 0) -> Any:
        self._count += 1
        # Aliases can refer to themselves, or multiply a small file many times over.
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise self._error(node, f"expands past {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise self._error(node, f"tags such as {node.tag} are not allowed")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, path, depth + 1) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        return node.value if node.style else _plain_scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        values: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(key_node, "a key must be a name")
            key = key_node.value
            if key_node.tag.endswith(":merge"):
                sources = self.convert(value_node, path, depth + 1)
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise self._error(key_node, "`<<` needs a mapping")
                    merged = source | merged
                continue
            if key in seen:
                raise self._error(key_node, f"{'.'.join((*path, key))}: duplicate key; first on line {seen[key]}")
            seen[key] = self.lines[(*path, key)] = key_node.start_mark.line + 1
            values[key] = self.convert(value_node, (*path, key), depth + 1)
        return merged | values

    def _error(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self._place(node.start_mark.line + 1)}: {cause}")


def _plain_scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if len(text) <= 100 and _FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    return text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    stays_text = isinstance(_plain_scalar(text), str)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if stays_text else "'")


_Dumper.add_representer(str, _represent_text)


def dump_yaml(value: Any) -> str:
    """Text that `parse_yaml` reads back as `value`."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)
