"""EPL: a compiler for parallel training. Importing it does not import torch."""

from typing import TYPE_CHECKING

from .config import Config, Env, init
from .errors import ConfigError, Error, ExportError

if TYPE_CHECKING:
    from .pytorch.export import export

__all__ = ["Config", "ConfigError", "Env", "Error", "ExportError", "export", "init"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "export":
            from .pytorch.export import export

            return export
        raise AttributeError(f"module 'epl' has no attribute '{name}'")
