"""EPL: a compiler for parallel training. Importing it does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING

from .config import Cluster, Config, Env, init
from .errors import ConfigError, Error, ExportError, ScopeError
from .scopes import Scope, annotate, replicate, set_default_strategy, split

if TYPE_CHECKING:
    from . import metrics
    from .pytorch.checkpoints import checkpoint
    from .pytorch.collecting import GraphKeys, add_to_collection
    from .pytorch.export import export

__all__ = [
    "Cluster",
    "Config",
    "ConfigError",
    "Env",
    "Error",
    "ExportError",
    "GraphKeys",
    "Scope",
    "ScopeError",
    "add_to_collection",
    "annotate",
    "checkpoint",
    "export",
    "init",
    "metrics",
    "replicate",
    "set_default_strategy",
    "split",
]

if not TYPE_CHECKING:
    _NEEDING_TORCH = {
        "GraphKeys": "collecting",
        "add_to_collection": "collecting",
        "checkpoint": "checkpoints",
        "export": "export",
    }

    def __getattr__(name: str) -> object:
        if name in _NEEDING_TORCH:
            return getattr(import_module(f".pytorch.{_NEEDING_TORCH[name]}", __name__), name)
        if name == "metrics":
            return import_module(".metrics", __name__)
        raise AttributeError(f"module 'epl' has no attribute '{name}'")
