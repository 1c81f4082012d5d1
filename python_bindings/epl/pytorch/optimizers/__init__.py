"""Optimizers. SGD, Adam, AdamW and RMSprop are built into the compiler, and the step of any other is traced."""

from .groups import Optimizers, members
from .updates import Updates, read_optimizers

__all__ = ["Optimizers", "Updates", "members", "read_optimizers"]
