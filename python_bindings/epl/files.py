"""Writes a model's folder."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import safetensors

from .errors import ExportError

MODEL, WEIGHTS = "model.mlir", "weights.safetensors"


def write_model(folder: Path, text: str, save_weights: Callable[[Path], None] | None) -> None:
    """Both files are complete before either takes its name. Without weights, an earlier file of them goes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as name:
            scratch = Path(name)
            (scratch / MODEL).write_text(text, encoding="utf-8")
            if save_weights is None:
                (folder / WEIGHTS).unlink(missing_ok=True)
            else:
                save_weights(scratch / WEIGHTS)
                (scratch / WEIGHTS).chmod((scratch / MODEL).stat().st_mode)
                (scratch / WEIGHTS).replace(folder / WEIGHTS)
            (scratch / MODEL).replace(folder / MODEL)
    except (OSError, safetensors.SafetensorError) as error:
        raise ExportError(f"cannot write to {folder}: {getattr(error, 'strerror', None) or error}") from None
