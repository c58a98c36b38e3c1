"""Reading YAML 1.2 as plain data, within limits, and with the line of each key."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from shiftsweep.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000
# More digits than this are text, since they can overflow a float.
_MAX_NUMBER_LENGTH = 100

KeyPath = tuple[str, ...]

_CORE_TAG = "tag:yaml.org,2002:"
_PLAIN_KINDS = ("map", "seq", "str", "int", "float", "bool", "null")
# The library gives a type of its own to a date, `=` and `<<`. In a spec they are text.
_TEXT_KINDS = ("timestamp", "value", "merge")


# It would report a file with no text as undecodable.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a spec may have at most {MAX_BYTES:,} bytes")
    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""


def parse_yaml(text: str, place: Callable[[int], str]) -> tuple[Any, dict[KeyPath, int]]:
    """The document's value and the line of each key. `place` words a line number for messages."""
    # Text pasted from a web page is often indented with no-break spaces.
    text = text.replace("\u00a0", " ")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1  # It counts the innermost value too.
    yaml.composer.warn_double_anchors = False
    survey = _Survey(yaml, place)
    try:
        if (root := yaml.compose(text)) is None:
            return None, {}
        survey.visit(root, (), depth=0)
        document = yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        raise InputError(f"{place(error.problem_mark.line + 1)}: {_describe_fault(error, text)}") from error
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{place(line)}: not a text file: it holds a control character") from error
    except InputError:
        raise
    except (AssertionError, KeyError, OverflowError, ValueError) as error:  # The library names no place for these.
        cause = "it has an unknown `%YAML` version, or a `\\U` escape that is no character"
        raise InputError(f"{place(1)}: not valid YAML: {cause}") from error
    # Each alias gets a copy of its own, so that `--set` changes one place only.
    return json.loads(json.dumps(document)), survey.lines


def _describe_fault(error: MarkedYAMLError, text: str) -> str:
    if isinstance(error, MaxDepthExceededError):
        return f"nested more than {MAX_DEPTH} levels deep"
    if text.lstrip().startswith("```"):
        return "not valid YAML: it is inside a Markdown code fence; remove the lines with ```"
    if "'\\t'" in (error.problem or ""):
        return "not valid YAML: YAML does not allow a tab here; use spaces"
    return "not valid YAML: " + ", ".join(part for part in (error.context, error.problem) if part)


class _Survey:
    """A walk over the nodes before their values are built. It enforces the limits and notes each key's line."""

    def __init__(self, yaml: YAML, place: Callable[[int], str]) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._yaml = yaml
        self._place = place
        self._count = 0

    def visit(self, node: Node, path: KeyPath, depth: int) -> None:
        self._count += 1
        # Aliases can refer to themselves, or multiply a small file many times over.
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise self._error(node, f"expands past {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        kind = str(node.tag).removeprefix(_CORE_TAG)
        if kind not in (*_PLAIN_KINDS, *_TEXT_KINDS):
            raise self._error(node, f"tags such as {node.tag} are not allowed")
        if isinstance(node, MappingNode):
            self._visit_mapping(node, path, depth)
        elif isinstance(node, SequenceNode):
            for item in node.value:
                self.visit(item, path, depth + 1)
        elif kind in _TEXT_KINDS or len(node.value) > _MAX_NUMBER_LENGTH or not self._can_build(node):
            node.tag = f"{_CORE_TAG}str"

    def _visit_mapping(self, node: MappingNode, path: KeyPath, depth: int) -> None:
        # The library finds a repeated key too, but not in a mapping that has a `<<`.
        seen: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self._error(key_node, "a key must be a name")
            key = key_node.value
            if key in seen:
                raise self._error(key_node, f"{'.'.join((*path, key))}: duplicate key; first on line {seen[key]}")
            seen[key] = self.lines[(*path, key)] = key_node.start_mark.line + 1
            if key_node.tag == f"{_CORE_TAG}merge":
                self.visit(value_node, path, depth + 1)
            else:
                key_node.tag = f"{_CORE_TAG}str"
                self.visit(value_node, (*path, key), depth + 1)

    def _can_build(self, node: Node) -> bool:
        """The library takes `-_` for a number, and then fails on it."""
        try:
            self._yaml.constructor.construct_non_recursive_object(node)
        except (ValueError, LookupError):
            return False
        return True

    def _error(self, node: Node, cause: str) -> InputError:
        return InputError(f"{self._place(node.start_mark.line + 1)}: {cause}")
