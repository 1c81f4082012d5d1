"""EPL: a compiler for parallel training. Importing it does not import torch."""

from typing import TYPE_CHECKING

from .config import Cluster, Config, Env, init
from .errors import ConfigError, Error, ExportError, ScopeError
from .scopes import Scope, annotate, replicate, set_default_strategy, split

if TYPE_CHECKING:
    from .pytorch.export import export

__all__ = [
    "Cluster",
    "Config",
    "ConfigError",
    "Env",
    "Error",
    "ExportError",
    "Scope",
    "ScopeError",
    "annotate",
    "export",
    "init",
    "replicate",
    "set_default_strategy",
    "split",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "export":
            from .pytorch.export import export

            return export
        raise AttributeError(f"module 'epl' has no attribute '{name}'")
