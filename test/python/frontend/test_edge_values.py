"""Elementwise operations at zeros, infinities, powers and the like: an executable against PyTorch in float32."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from opinfo import OPERATIONS
from safetensors.torch import load_file

import epl
from support import tools
from support.interpreter import interpret

EDGES = [0.0, 1e-20, 1e-4, 0.1, 0.5, 1.0, 2.0, 3.0, 4.0, 9.0, 30.0, 100.0, 1000.0, 8192.0, 1e10, 1e20, math.inf]
EDGES = [*EDGES, *(-each for each in EDGES[1:]), math.nan]

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac log log10 log1p log2
    logit reciprocal round rsqrt sigmoid sign sin sinc sinh sqrt tan tanh trunc nan_to_num relu relu6 elu selu celu
    gelu silu mish softplus softsign hardsigmoid hardswish hardtanh leaky_relu logsigmoid tanhshrink lgamma digamma
    special.ndtr special.entr"""
BINARY = """remainder fmod floor_divide pow atan2 hypot maximum minimum fmax fmin logaddexp xlogy copysign
    clamp_min clamp_max"""
FUNCTIONS = {name: getattr(F, name, None) or OPERATIONS[name].op for name in (UNARY + " " + BINARY).split()}
EXACT = ["remainder", "fmod", "ceil", "floor", "round", "trunc", "frac", "sign"]
# PyTorch computes these by a difference too, so both have only an absolute precision.
CANCELLING = ["gelu", "tanhshrink", "special.ndtr"]


class Edges(torch.nn.Module):
    def __init__(self):
        super().__init__()
        pairs = torch.tensor(list(itertools.product(EDGES, EDGES))).T
        self.arguments = torch.nn.ParameterDict(
            {self.key(name): pairs.clone() if name in BINARY.split() else torch.tensor([EDGES]) for name in FUNCTIONS}
        )

    @staticmethod
    def key(name):
        return "of_" + name.replace(".", "_")

    def forward(self, one):
        results = {name: function(*self.arguments[self.key(name)])[None] * one for name, function in FUNCTIONS.items()}
        results = {self.key(name): result for name, result in results.items()}
        # Its value is of no use, and its gradient is each slope. PyTorch has none for `floor_divide`.
        return results | {"loss": sum(each.sum() for name, each in results.items() if name != "of_floor_divide")}


@pytest.fixture(scope="module")
def computed(tmp_path_factory):
    """The model with its gradients in float64, PyTorch's values, the executable's, and the interpreter's gradients."""
    folder, model, one = tmp_path_factory.mktemp("edges"), Edges(), torch.ones(1, 1)
    epl.init()
    epl.export(model, {"one": one}, torch.optim.SGD(model.parameters()), folder)
    source, files = folder / "model.mlir", (folder / "weights.safetensors", {"one": one.numpy()})
    tools.execute(tools.build(source, folder / "model"), "predict", *files, "--output", folder / "values")
    # On AVX-512, oneDNN's GELU of infinity is NaN.
    with torch.backends.mkldnn.flags(enabled=False):
        expected = model(one)
    model.double()(one)["loss"].backward()
    gradients = interpret(tools.differentiate(source, folder / "global.mlir"), *files)
    return model, expected, load_file(folder / "values"), gradients


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, computed):
    model, expected, values, gradients = computed
    key = model.key(name)
    arguments = model.arguments[key]
    # A remainder is NaN where its quotient is beyond float32.
    kept = (arguments[0] / arguments[-1]).abs().nan_to_num(0, 0) < 3e38
    tolerances = {"rtol": 0 if name in EXACT else 2e-5, "atol": 1e-6 if name in CANCELLING else 1e-37}
    torch.testing.assert_close(values[key][0, kept], expected[key][0, kept].detach(), equal_nan=True, **tolerances)
    if arguments.grad is not None:
        got = torch.tensor(gradients.get(f"gradient/arguments.{key}", 0.0)).double().expand_as(arguments)
        # Where PyTorch's slope is a number: poles and infinite arguments are left out.
        kept = (arguments.grad.abs() < 1e12) & arguments.isfinite().all(0) & expected[key][0].isfinite()
        torch.testing.assert_close(got[kept], arguments.grad[kept], rtol=1e-4, atol=1e-6)


def test_logarithms_of_powers_are_whole(computed):
    values = computed[2]
    assert values["of_log2"][0, EDGES.index(8192)] == 13
    assert values["of_log10"][0, EDGES.index(1000)] == 3
    assert values["of_floor_divide"][0, EDGES.index(1) * len(EDGES) + EDGES.index(0.1)] == 9
