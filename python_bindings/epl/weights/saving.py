"""Gives the weights that the ranks wrote back to PyTorch, in the model's own types."""

import mmap
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import torch

from ..errors import Error

Convert = Callable[[torch.Tensor, torch.dtype], torch.Tensor]


def _read(model: torch.nn.Module, file: Path, convert: Convert) -> dict[str, torch.Tensor]:
    """Tied names get one tensor, which is how Transformers knows to save it once."""
    state, tensors = {}, dict[int, torch.Tensor]()
    with safetensors.safe_open(file, "pt") as saved:
        for name, tensor in model.state_dict(keep_vars=True).items():
            if id(tensor) not in tensors:
                tensors[id(tensor)] = convert(saved.get_tensor(name), tensor.dtype)
            state[name] = tensors[id(tensor)]
    return state


def load_state(model: torch.nn.Module, file: Path) -> dict[str, torch.Tensor]:
    """For the model's `load_state_dict`. The tensors outlast the file."""
    return _read(model, file, lambda tensor, dtype: tensor.to(dtype, copy=True))


def save_pretrained(model: torch.nn.Module, file: Path, folder: str | os.PathLike[str], **options: Any) -> None:
    """Every tensor is a mapping of a file, so the model need not fit into memory."""
    save = getattr(model, "save_pretrained", None)
    if save is None:
        raise Error(f"a {type(model).__name__} has no save_pretrained; save the trainer's state_dict() instead")
    if Path(folder).is_file():
        raise Error(f"cannot save to '{folder}': it is a file, not a folder")
    try:
        with tempfile.TemporaryFile(dir=file.parent) as scratch:
            save(os.fspath(folder), state_dict=_read(model, file, _Spill(scratch.fileno(), model)), **options)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"cannot save to '{folder}': {error}") from None


class _Spill:
    """Converts tensors into one mapped file."""

    _ALIGNMENT = 64

    def __init__(self, descriptor: int, model: torch.nn.Module) -> None:
        size = sum(each.nbytes + self._ALIGNMENT for each in model.state_dict().values())
        os.ftruncate(descriptor, size)
        self._descriptor, self._mapping, self._end = descriptor, mmap.mmap(descriptor, size), 0

    def __call__(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if tensor.dtype == dtype:
            return tensor
        start, size = self._end, tensor.numel() * dtype.itemsize
        self._end += size + -size % self._ALIGNMENT
        # A full disk is an error here, but would be a crash at a write to the mapping.
        os.posix_fallocate(self._descriptor, start, size)
        target = torch.frombuffer(self._mapping, dtype=dtype, count=tensor.numel(), offset=start)
        return target.view(tensor.shape).copy_(tensor)
