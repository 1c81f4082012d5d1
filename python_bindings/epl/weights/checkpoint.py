"""The names and shapes in a safetensors file, or in a Hugging Face folder. The ranks read the values."""

import json
from pathlib import Path

import safetensors
import torch

from ..errors import ExportError

_ENTRIES = ("model.safetensors", "model.safetensors.index.json")


def _entry_of(path: Path) -> Path:
    if not path.exists():
        raise ExportError(f"the weights '{path}' do not exist; name a file or a folder on this machine")
    if not path.is_dir():
        return path
    if found := next((path / name for name in _ENTRIES if (path / name).exists()), None):
        return found
    advice = "; load the model and save it again with save_pretrained" if any(path.glob("pytorch_model*")) else ""
    raise ExportError(f"the folder '{path}' has neither {' nor '.join(_ENTRIES)}{advice}")


def _read_index(path: Path) -> dict[str, Path]:
    try:
        return {name: path.parent / shard for name, shard in json.loads(path.read_bytes())["weight_map"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ExportError(f"'{path}' is not the index of a checkpoint: {type(error).__name__}: {error}") from None


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        entry = _entry_of(path)
        index = _read_index(entry) if entry.suffix == ".json" else None
        self.is_pretrained = path.is_dir() or index is not None
        """Whether it has the form in which Transformers saves a model."""
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._shards: dict[str, Path] = {}
        for shard in [entry] if index is None else sorted(set(index.values())):
            if not shard.exists():
                raise ExportError(f"the shard '{shard}' is missing; '{entry}' lists it")
            self._add_shard(shard, index or {})
        for name, shard in (index or {}).items():
            if name not in self.shapes:
                raise ExportError(f"the shard '{shard}' lacks '{name}', which '{entry}' lists in it")

    def _add_shard(self, shard: Path, index: dict[str, Path]) -> None:
        try:
            with safetensors.safe_open(shard, "numpy") as file:
                self.is_pretrained |= (file.metadata() or {}).get("format") == "pt"
                names = [name for name in file.keys() if index.get(name, shard) == shard]  # noqa: SIM118
                self.shapes |= {name: tuple(file.get_slice(name).get_shape()) for name in names}
                self._shards |= dict.fromkeys(names, shard)
        except (OSError, safetensors.SafetensorError) as error:
            raise ExportError(f"cannot read '{shard}' as safetensors: {error}") from None

    def load(self, name: str) -> torch.Tensor:
        with safetensors.safe_open(self._shards[name], "pt") as file:
            tensor: torch.Tensor = file.get_tensor(name)
            return tensor
