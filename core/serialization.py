"""Nested training state as bytes, without pickle: a checksum, then a safetensors file."""

import hashlib
import json
from typing import Any

import torch
from torch import Tensor

from shiftsweep.errors import InputError

_MAGIC = b"shiftsweep-state-1\n"
_HEADER = len(_MAGIC) + hashlib.sha256().digest_size
_OUTLINE = "outline"


class DamagedCheckpointError(InputError):
    """Its bytes are not those that were written. Any other error in restoring leaves a checkpoint worth keeping."""


def pack(state: Any) -> bytes:
    """`state` may nest dicts, lists, tensors and JSON scalars."""
    import safetensors.torch  # Training itself needs nothing but torch.

    tensors: dict[str, Tensor] = {}
    text = json.dumps(_outline(state, tensors)).encode()
    tensors[_OUTLINE] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    body = safetensors.torch.save(tensors)
    return _MAGIC + hashlib.sha256(body).digest() + body


def unpack(data: bytes) -> Any:
    import safetensors.torch

    body = data[_HEADER:]
    if data[:_HEADER] != _MAGIC + hashlib.sha256(body).digest():
        raise DamagedCheckpointError("the checkpoint is cut short or damaged")
    tensors = safetensors.torch.load(body)
    return _fill(json.loads(tensors[_OUTLINE].numpy().tobytes()), tensors)


def copy_state(value: Any) -> Any:
    """A copy that later steps do not change. Its tensors stay on their device, so nothing waits for a GPU."""
    if isinstance(value, dict):
        return {key: copy_state(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [copy_state(item) for item in value]
    return value.detach().clone() if isinstance(value, Tensor) else value


def _outline(value: Any, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its tensors moved into `tensors`."""
    if isinstance(value, Tensor):
        name = str(len(tensors))
        # A copy, because safetensors refuses tensors that share memory, as tied weights do.
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, dict):
        return {"items": [[key, _outline(item, tensors)] for key, item in value.items()]}
    return [_outline(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _fill(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, dict):
        if "tensor" in value:
            return tensors[value["tensor"]].clone()
        return {key: _fill(item, tensors) for key, item in value["items"]}
    return [_fill(item, tensors) for item in value] if isinstance(value, list) else value
