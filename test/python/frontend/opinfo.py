"""PyTorch's own samples for its operations, as cases for `op_cases.Comparison`.

As a command it tries every sample of the operations named, or of all that PyTorch lists, and prints a verdict for each.
"""

import argparse
import collections
import tempfile
import warnings
from pathlib import Path

import torch
from op_cases import Comparison
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import epl

OPERATIONS = {info.full_name.removeprefix("nn.functional."): info for info in op_db}
DTYPES = (torch.float32, torch.int64, torch.int32, torch.bool)
LARGEST_SAMPLE = 20_000
TOLERANCE = 2e-5


class Sample(torch.nn.Module):
    def __init__(self, info, sample):
        super().__init__()
        self.name, self.function = info.name, info.op
        self.leaves, self.structure = pytree.tree_flatten(([sample.input, *sample.args], sample.kwargs))
        for place, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                kind = torch.nn.Parameter if leaf.requires_grad else torch.nn.Buffer
                setattr(self, f"argument{place}", kind(leaf.detach().clone(memory_format=torch.contiguous_format)))
                self.leaves[place] = None

    def forward(self):
        leaves = [getattr(self, f"argument{place}", leaf) for place, leaf in enumerate(self.leaves)]
        # Copies, since some operations change their arguments.
        leaves = [leaf.clone() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        arguments, options = pytree.tree_unflatten(leaves, self.structure)
        return [each for each in pytree.tree_leaves(self.function(*arguments, **options)) if each is not None]

    def is_in_scope(self):
        """EPL has no empty tensors, and only some element types. Some samples give a norm a negative epsilon."""
        if "norm" in self.name and any(isinstance(leaf, float) and -1 < leaf < 0 for leaf in self.leaves):
            return False
        tensors = [*self.state_dict().values(), *self()]
        return len(tensors) > len(self.state_dict()) and all(
            isinstance(each, torch.Tensor) and each.dtype in DTYPES and 0 < each.numel() <= LARGEST_SAMPLE
            for each in tensors
        )


def samples(name, most=None):
    """At most that many, spread over PyTorch's list."""
    info = OPERATIONS[name]
    dtype = next((dtype for dtype in DTYPES if info.supports_dtype(dtype, "cpu")), None)
    if dtype is None:
        return []
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        listed = info.sample_inputs("cpu", dtype, requires_grad=dtype.is_floating_point and info.supports_autograd)
        found = [sample for sample in (Sample(info, each) for each in listed) if sample.is_in_scope()]
    return found[::-1][:: -(-len(found) // most)] if most and found else found


def _verdict(name, most):
    try:
        cases = {str(place): sample for place, sample in enumerate(samples(name, most))}
    except Exception:  # PyTorch cannot run it here.
        cases = {}
    if not cases:
        return "no sample", ""
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            comparison = Comparison(cases, Path(folder))
            if "nn.key" in Path(folder, "model.mlir").read_text() or "empty" in name:
                return "has no fixed value", ""
        for case in cases:
            comparison.check(case, TOLERANCE)
    except epl.ExportError as error:
        return "refused", str(error).split(": ", 1)[-1]
    except Exception as error:
        return "differs", str(error)
    return "agrees", f"{len(cases)} samples"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPERATIONS))
    parser.add_argument("--samples", type=int, help="at most this many for each operation")
    options = parser.parse_args()
    counts = collections.Counter()
    for name in options.names:
        verdict, detail = _verdict(name, options.samples)
        counts[verdict] += 1
        print(f"{name}: {verdict}", " ".join(detail.split())[:200], flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
