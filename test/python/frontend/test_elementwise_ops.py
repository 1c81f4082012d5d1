"""Arithmetic, logic, type promotion and activations."""

import pytest
import torch
import torch.nn.functional as F

UNARY = "neg abs tanh sigmoid erf erfc sin cos tan sinh cosh exp exp2 expm1 floor ceil round trunc frac sign square"
POSITIVE = "log log1p log2 log10 sqrt rsqrt reciprocal atanh logit"
ACTIVATIONS = (
    "relu relu6 hardtanh hardsigmoid hardswish leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid "
    "tanhshrink softshrink hardshrink"
)


def _apply(function, name):
    return {"x": lambda x: function(x), "p": lambda p: function(p), "corners": lambda corners: function(corners)}[name]


CASES = {
    **{name: _apply(getattr(torch, name), "x") for name in UNARY.split()},
    **{name: _apply(getattr(torch, name), "p") for name in POSITIVE.split()},
    **{name: _apply(getattr(F, name), "corners") for name in ACTIVATIONS.split()},
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "prelu": lambda t2, u: F.prelu(t2, u),
    "glu": lambda x: F.glu(x),
    "threshold": lambda corners: F.threshold(corners, 0.5, 7.0),
    "softmax": lambda t, s: (t.softmax(1), t.log_softmax(-1), F.softmin(t, 0), s.softmax(0)),
    "broadcasting": lambda x, col, u, s: (x + col, col * u, s - x, u / col),
    "scalars": lambda x: (2 - x, 3 / x, x * 1, x + 0, torch.add(x, 2, alpha=3), torch.rsub(x, 1, alpha=2)),
    "promotion": lambda i, x, mask, i32: (i + x, i * 0.5, mask + i, i / 2, i32 + i, mask * x, i.exp(), i32 * 2),
    "bool_arithmetic": lambda mask: (mask + mask.flip(0), mask * mask.flip(0), mask + 1),
    "casts": lambda x, i: ((3 * x).long(), x.bool(), i.bool(), i.int(), x.type_as(i), i.to(x)),
    "narrow_integers": lambda i: (i.to(torch.uint8) * 3, (i * 40).to(torch.int8), i.short() + 1),
    "comparisons": lambda x, y, i, mask: (x < y, x >= 0, i == 0, i > 0.5, i != x, mask == (i > 0), i <= -1),
    "logic": lambda mask, i, j: (~mask, mask & (i > 0), mask | (j > 0), mask ^ True, i & j, i | 4, ~i),
    "logical": lambda i, x: (torch.logical_and(i, x), torch.logical_not(i), torch.logical_xor(i, i > 2)),
    "integer_division": lambda i, j: (i // j, i // 2, torch.div(i, j, rounding_mode="trunc"), i % j, i.fmod(j), 7 % j),
    "float_division": lambda x, w: (torch.div(x, w, rounding_mode="floor"), x % w, x.fmod(w), x % -0.75),
    "powers": lambda x, p, corners: (x**2, x**3, p**x, 2**x, p**-0.5, corners**2, corners**0, corners**1),
    "integer_powers": lambda i, labels: (i**2, i**3, 2**labels, i ** labels[:, None]),
    "extremes": lambda ties, x: (torch.maximum(ties, ties.flip(1)), torch.min(x, ties)),
    "clamp": lambda corners: (corners.clamp(-1, 1), corners.clamp(min=0), corners.clamp_max(3), corners.clip(2, 1)),
    "clamp_tensors": lambda x, y, i: (x.clamp(y, y + 1), i.clamp(-2, 2), i.clamp(min=0.5)),
    "where": lambda mask, x, u, s: (mask.where(x > 0, ~mask), torch.where(mask, x, u), torch.where(mask, 1, s)),
    "masked_fill": lambda mask, x, s: (x.masked_fill(mask, -2.0), x.masked_fill(mask[0], s)),
    "fused": lambda x, y, p: (torch.lerp(x, y, p), x.addcmul(y, p, value=2), x.addcdiv(y, p), torch.logaddexp(x, y)),
    "round_decimals": lambda x: (x.round(decimals=1), (100 * x).round(decimals=-1)),
    "xlogy": lambda p, mask: torch.xlogy(mask * 2.0, p),
    "finite": lambda ties: [
        f(ties.detach().log() * ties.detach()[0]) for f in (torch.isnan, torch.isinf, torch.isfinite)
    ],
    "nan_to_num": lambda x, mask: torch.nan_to_num(x.masked_fill(mask, torch.nan), 2.0),
    "ranges": lambda: (
        torch.arange(2, 11, 3),
        torch.arange(5, 0, -2),
        torch.arange(0, 1, 0.25),
        torch.linspace(1, 2, 5),
    ),
    "constants": lambda x: (torch.eye(3), torch.full((2,), 1.5), x.new_ones(2), x * torch.tensor([1.0, 2, 3, 4])),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_pytorch(comparison, case):
    comparison.check(case)
