"""Asks Transformers how a checkpoint's tensors become a model's: its renames, and merges such as those of experts."""

import copy
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn import Module

from .blocks import Assembled, Block

Shapes = Mapping[str, tuple[int, ...]]
Load = Callable[[str], torch.Tensor]

# What PEFT puts into the names of the layers that it wraps.
_WRAPPING = re.compile(r"\.(base_layer|original_module|modules_to_save\.[^.]+)(?=\.)")


def is_transformers_model(module: Module) -> bool:
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(module, library.PreTrainedModel)


def _outermost(module: Module, prefix: str = "") -> Iterator[tuple[str, Module]]:
    if is_transformers_model(module):
        yield prefix, module
    else:
        for name, child in module.named_children():
            yield from _outermost(child, f"{prefix}{name}.")


@dataclass
class Match:
    """How a checkpoint gives a tensor: by a name, in blocks, or else only by computing it."""

    stored: str  # The first of the tensors that it is made of.
    shape: tuple[int, ...]
    blocks: list[Block] | None = None
    compute: Callable[[], torch.Tensor] | None = None


class Backbone:
    """The one model of Transformers that a module is, or holds. Its tensors have the names that it would give them."""

    def __init__(self, prefix: str, model: Any) -> None:
        self.model = model
        self._prefix = prefix
        self.base_prefix: str = model.base_model_prefix
        self.names: dict[str, list[str]] = {}
        """For each of those names, the ones in the whole module."""
        self._tensors: dict[str, torch.Tensor] = {}
        for name, tensor in model.state_dict(keep_vars=True).items():
            plain = _WRAPPING.sub("", name)
            self.names.setdefault(plain, []).append(prefix + name)
            self._tensors[plain] = torch.empty(tensor.shape, device="meta")

    @classmethod
    def find(cls, module: Module) -> "Backbone | None":
        found = list(_outermost(module))
        # Transformers describes its conversions from version 5 on.
        return cls(*found[0]) if len(found) == 1 and find_spec("transformers.core_model_loading") else None

    def may_lack(self, name: str) -> bool:
        """Whether a checkpoint of another task would lack this tensor of the whole module."""
        if not name.startswith(self._prefix):
            return True
        name = name.removeprefix(self._prefix)
        is_head = self.model.base_model is not self.model and not name.startswith(f"{self.base_prefix}.")
        patterns = [r"(^|\.)pooler\.", *(self.model._keys_to_ignore_on_load_missing or ())]
        return is_head or any(re.search(each, name) for each in patterns)

    def usual_shapes(self) -> Iterator[Shapes]:
        """Those of the checkpoints that `save_pretrained` writes, and of older ones."""
        saved = import_module("transformers.core_model_loading").revert_weight_conversion(self.model, self._tensors)
        shapes = {name: tuple(tensor.shape) for name, tensor in saved.items()}
        yield shapes
        for rule in import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("legacy"):
            rename = rule.reverse_transform().rename_source_key
            yield {old: shape for name, shape in shapes.items() if (old := rename(name)[0]) != name}

    def match(self, shapes: Shapes, load: Load) -> dict[str, Match]:
        """By the names in the whole module. It follows `from_pretrained`, and calls `load` only for `compute`."""
        loading = import_module("transformers.core_model_loading")
        rules = import_module("transformers.conversion_mapping").get_model_conversion_mapping(self.model)
        renamings = [each for each in rules if isinstance(each, loading.WeightRenaming)]
        converters = [each for each in rules if isinstance(each, loading.WeightConverter)]
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
        matches: dict[str, Match] = {}
        groups: dict[str, list[tuple[str, str]]] = {}
        for stored in sorted(shapes, key=loading.dot_natural_key):
            name, pattern = loading.rename_source_key(stored, renamings, converters, self.base_prefix, self._tensors)
            if name not in self._tensors and stored in self._tensors:
                name, pattern = stored, None
            if pattern is None:
                matches.setdefault(name, Match(stored, shapes[stored]))
            elif name in self._tensors:
                groups.setdefault(name, []).append((stored, pattern))
        for name, group in groups.items():
            convert = partial(self._convert, by_pattern[group[0][1]], name, group)
            matches |= _follow(convert, group[0][0], shapes, load)
        return {whole: match for name, match in matches.items() for whole in self.names.get(name, ())}

    def _convert(self, rule: Any, name: str, group: list[tuple[str, str]], load: Load) -> dict[str, torch.Tensor]:
        converter = copy.deepcopy(rule)
        for stored, pattern in group:
            converter.add_tensor(name, stored, pattern, load(stored))
        made = converter.convert(name, model=self.model, config=self.model.config)
        return {key: each[0] if isinstance(each, list) else each for key, each in made.items()}


def _follow(convert: Callable[[Load], dict[str, Any]], first: str, shapes: Shapes, load: Load) -> dict[str, Match]:
    try:
        made = convert(lambda name: Assembled.stored(name, shapes[name]))
        return {name: Match(first, tuple(each.shape), blocks=each.blocks) for name, each in made.items()}
    except NotImplementedError:
        made = convert(lambda name: torch.empty(shapes[name], device="meta"))
    values = cache(partial(convert, load))

    def compute(name: str) -> torch.Tensor:
        tensor: torch.Tensor = values()[name]
        return tensor

    return {name: Match(first, tuple(each.shape), compute=partial(compute, name)) for name, each in made.items()}
