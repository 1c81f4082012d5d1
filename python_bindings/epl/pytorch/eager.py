"""Refuses a model that computes something else when it knows that it is being traced.

Transformers, for one, leaves out a causal mask only when it is not, and a few of its models then lose causality.
"""

from collections.abc import Mapping

import torch

from ..errors import ExportError
from .capture import in_mode
from .dtypes import HALVES
from .python_state import Watch
from .step import Job, Tensors, named_outputs
from .tracing import patched

_TOKENS = 16


def _outputs(job: Job, example: Tensors, seems_traced: bool) -> Mapping[str, torch.Tensor]:
    watch = Watch(job.model)
    try:
        with (
            in_mode(job.model, training=False),
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
            patched(torch.compiler, "is_compiling", lambda: seems_traced),
            patched(torch.compiler, "is_exporting", lambda: seems_traced),
            watch.watching(),
        ):
            return named_outputs(job.model(**{name: each.clone() for name, each in example.items()}, **job.keywords))
    except Exception:  # Not every model takes so small a batch.
        return {}
    finally:
        watch.restore()


def compare_with_eager(job: Job, columns: Tensors) -> None:
    """Runs the model both ways on the first tokens of one example, which is cheap even for a large one."""
    entries = job.state.entries()
    if any(entry.tensor.is_meta or entry.changes_in_eval for entry in entries):
        return
    example = {
        name: column[:1, :_TOKENS] if column.dim() == 2 and not column.is_floating_point() else column[:1]
        for name, column in columns.items()
    }
    tolerance = 0.1 if any(entry.tensor.dtype in HALVES for entry in entries) else 1e-3
    eager = _outputs(job, example, seems_traced=False)
    for name, traced in _outputs(job, example, seems_traced=True).items() if eager else ():
        if name not in eager or eager[name].shape != traced.shape or not traced.is_floating_point() or traced.is_meta:
            continue
        error = float((traced.double() - eager[name]).norm() / eager[name].double().norm())
        if error > tolerance:
            raise ExportError(
                f"the model asks whether it is being traced, and its output '{name}' then differs by {error:.1%}; "
                "make both paths compute the same, or in Transformers load it with attn_implementation='eager'"
            )
