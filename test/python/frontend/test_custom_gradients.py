"""`torch.autograd.Function`."""

import pytest
import torch
from small_jobs import Job, assert_trains_like_pytorch, export

import epl


def function(forward, backward):
    """`backward` takes the gradient and then the arguments."""

    def saving(ctx, *arguments):
        ctx.save_for_backward(*arguments)
        return forward(*arguments)

    def restoring(ctx, grad):
        return backward(grad, *ctx.saved_tensors)

    return type(
        "Custom", (torch.autograd.Function,), {"forward": staticmethod(saving), "backward": staticmethod(restoring)}
    ).apply


def clipped_in_place(grad, x):
    grad = grad.clone()
    grad[x.abs() > 0.5] = 0
    return grad


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(x, rate=0.5):
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.rate = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        return grad.neg() * ctx.rate, None


straight_through = function(torch.round, lambda grad, x: grad)
product = function(torch.mul, lambda grad, a, b: (grad * b / 2, grad * a + grad))
SCALING = {
    "reversal": Reversal.apply,
    "straight_through": lambda y: straight_through(y * 4),
    "clipped_in_place": function(torch.sign, clipped_in_place),
    "two_inputs_and_chained": lambda y: Reversal.apply(product(y, y.sin()), 2.0),
    "stopped": lambda y: y + function(torch.exp, lambda grad, x: None)(y),
}


@pytest.mark.parametrize("name", SCALING)
def test_a_backward_that_scales_each_element(name, tmp_path):
    model = Job(lambda self, x: (SCALING[name](self.dense(x)) + x[:, :3]).square().mean())
    assert_trains_like_pytorch(model, {"x": torch.randn(6, 4)}, tmp_path)


OTHERS = {
    "clamped": function(torch.clone, lambda grad, x: grad.clamp(-0.1, 0.1)),
    "squared": function(torch.clone, lambda grad, x: grad * grad),
    "shifted": function(torch.clone, lambda grad, x: grad + x),
    "constant": function(torch.clone, lambda grad, x: x),
    "mixed": function(torch.clone, lambda grad, x: grad.flip(0)),
    "summed": function(torch.sum, lambda grad, x: grad.expand_as(x)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_is_refused_where_it_matters(name, tmp_path):
    with pytest.raises(epl.ExportError, match=r"^\S+test_custom_gradients\.py:\d+:1: the custom backward of Custom"):
        export(Job(lambda self, x: OTHERS[name](self.dense(x)).sum()), tmp_path)
    assert "nn.contract" in export(Job(lambda self, x: self.dense(x * OTHERS[name](x)).sum()), tmp_path)
    assert "apply" not in vars(torch.autograd.function._SingleLevelFunction)
