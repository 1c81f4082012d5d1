"""EPL: a compiler for parallel training. Importing it does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING

from .config import Cluster, Config, Env, init
from .errors import CompileError, ConfigError, DataError, Error, ExportError, RunError, ScopeError
from .scopes import Scope, annotate, replicate, set_default_strategy, split

if TYPE_CHECKING:
    from . import metrics
    from .pytorch.checkpoints import checkpoint
    from .pytorch.collecting import GraphKeys, add_to_collection
    from .pytorch.experts import grouped_linear
    from .pytorch.export import export
    from .trainer.api import Trainer, compile

__all__ = [
    "Cluster",
    "CompileError",
    "Config",
    "ConfigError",
    "DataError",
    "Env",
    "Error",
    "ExportError",
    "GraphKeys",
    "RunError",
    "Scope",
    "ScopeError",
    "Trainer",
    "add_to_collection",
    "annotate",
    "checkpoint",
    "compile",
    "export",
    "grouped_linear",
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
        "grouped_linear": "experts",
    }

    def __getattr__(name: str) -> object:
        if name in _NEEDING_TORCH:
            return getattr(import_module(f".pytorch.{_NEEDING_TORCH[name]}", __name__), name)
        if name == "metrics":
            return import_module(".metrics", __name__)
        if name in ("Trainer", "compile"):
            return getattr(import_module(".trainer.api", __name__), name)
        raise AttributeError(f"module 'epl' has no attribute '{name}'")
