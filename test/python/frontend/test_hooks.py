"""Each kind of hook is compiled, and then trains as in PyTorch, or is refused."""

import contextlib
import copy

import pytest
import torch
from small_jobs import Job, export, run, sgd
from torch import nn
from torch.nn.modules import module as modules
from torch.optim import optimizer as optimizers

import epl
from support.interpreter import section

MASK = torch.tensor([1.0, 0.0, 1.0])[:, None]


def plain(self, x):
    return self.last(self.dense(x).tanh()).square().mean()


def on_an_activation(self, x):
    hidden, limit = self.dense(x), 1.0
    if hidden.requires_grad:
        hidden.register_hook(lambda gradient: gradient.clamp(-limit, limit))
        hidden.register_hook(lambda gradient: gradient - gradient.mean(0) * x[:, :3])
    limit = 0.02  # The hook runs later, and sees this.
    return self.last(hidden.tanh()).square().mean() + hidden.mean()


def zero_rows(weight):
    weight.grad[:2] = 0


def normalize(weight):
    weight.grad = weight.grad / weight.grad.norm()


def clamp_weights(optimizer, args, kwargs):
    for group in optimizer.param_groups:
        for weight in group["params"]:
            weight.data.clamp_(-0.3, 0.3)


def averaging(model):
    @torch.no_grad()
    def hook(*arguments):
        torch._foreach_lerp_([model.average], [model.dense.weight], 0.25)

    return hook


def clipping(model):
    def hook(*arguments):
        nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        model.last.weight.data.mul_(0.9)

    return hook


def doubling(module, inputs, output):
    return output * 2 if isinstance(module, nn.Linear) else None


COMPILED = {
    "gradient": lambda model, optimizer: model.dense.weight.register_hook(lambda gradient: gradient * MASK),
    "after_accumulation": lambda model, optimizer: model.dense.weight.register_post_accumulate_grad_hook(zero_rows),
    "replacing": lambda model, optimizer: model.dense.weight.register_post_accumulate_grad_hook(normalize),
    "after_step": lambda model, optimizer: optimizer.register_step_post_hook(clamp_weights),
    "average": lambda model, optimizer: optimizer.register_step_post_hook(averaging(model)),
    "before_step": lambda model, optimizer: optimizer.register_step_pre_hook(clipping(model)),
    "global_step": lambda model, optimizer: optimizers.register_optimizer_step_post_hook(clamp_weights),
    "global_forward": lambda model, optimizer: modules.register_module_forward_hook(doubling),
    "module": lambda model, optimizer: model.last.register_full_backward_hook(
        lambda module, inputs, outputs: (-inputs[0] * outputs[0].sum(1, keepdim=True),)
    ),
    "module_before": lambda model, optimizer: model.last.register_full_backward_pre_hook(
        lambda module, outputs: (outputs[0].sign(),)
    ),
    "activation": lambda model, optimizer: setattr(model, "function", on_an_activation),
}


def make():
    torch.manual_seed(0)
    return Job(plain, last=nn.Linear(3, 2), average=nn.Buffer(torch.zeros(3, 4)))


@contextlib.contextmanager
def hooked(register, model):
    optimizer = torch.optim.SGD(model.parameters(), 0.3, momentum=0.5, weight_decay=0.1)
    with register(model, optimizer) or contextlib.nullcontext():
        yield optimizer


def trained_in_pytorch(register, x, steps):
    model = make()
    with hooked(register, model) as optimizer:
        for _ in range(steps):
            optimizer.zero_grad()
            model(x=x).backward()
            optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("name", COMPILED)
def test_a_hook_of_tensor_arithmetic(name, tmp_path):
    model, x = make(), torch.randn(6, 4)
    before = copy.deepcopy(model.state_dict())
    with hooked(COMPILED[name], model) as optimizer:
        export(model, tmp_path, {"x": x}, optimizer)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    got = section(run(tmp_path, {"x": torch.cat([x] * 3)}, steps=3), "state")
    expected = trained_in_pytorch(COMPILED[name], x, 3)
    torch.testing.assert_close({key: torch.tensor(got[key]).float() for key in expected}, dict(expected))
    unhooked = trained_in_pytorch(lambda *arguments: None, x, 3)
    assert not all(torch.allclose(expected[key], unhooked[key], atol=1e-4) for key in expected)


def all_local(model, optimizer):
    for name in ("gradient", "replacing", "before_step", "after_step", "average", "module"):
        COMPILED[name](model, optimizer)
    optimizer.register_step_post_hook(
        lambda *_: model.last.weight.data.div_(model.last.weight.data.norm(dim=1)[:, None])
    )


@pytest.mark.parametrize(
    "config",
    [
        {"devices": 4, "pipeline.num_stages": 2, "pipeline.num_micro_batch": 2, "zero.level": "v2"},
        {"devices": 4, "split.device_count": 2, "zero.level": "v1", "gradient_checkpoint.type": "auto"},
        {"offload.level": "v0"},
        {"amp.level": "O1", "amp.loss_scale": 1024},
    ],
    ids=["stages", "split", "offload", "loss_scale"],
)
def test_hooks_under_a_layout(config, tmp_path):
    model, x = make(), torch.randn(8, 4)
    epl.init(epl.Config(config))
    with hooked(all_local, model) as optimizer:
        export(model, tmp_path, {"x": x}, optimizer)
    got = section(run(tmp_path, {"x": torch.cat([x] * 3)}, steps=3, parallel=True), "state")
    expected = trained_in_pytorch(all_local, x, 3)
    tolerance = 2e-3 if "amp.level" in config else 1e-5
    got = {key: torch.tensor(got[key]).float() for key in expected}
    torch.testing.assert_close(got, dict(expected), rtol=0, atol=tolerance)


def on_a_node(self, x):
    hidden = self.dense(x)
    hidden.grad_fn.register_prehook(lambda gradients: gradients)
    return hidden.sum()


def too_late(self, x):
    hidden = self.dense(x)
    loss = hidden.sum()
    hidden.register_hook(torch.neg)
    return loss


def packing(self, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.half(), lambda saved: saved.float()):
        return plain(self, x)


def on_the_accumulator(model, optimizer):
    model.node = torch.autograd.graph.get_gradient_edge(model.dense.bias).node
    return model.node.register_hook(lambda *gradients: None)


def counting(model, optimizer):
    calls = []
    return optimizer.register_step_post_hook(lambda *arguments: calls.append(1))


def averaging_outside(model, optimizer):
    average = torch.zeros(3)
    return optimizer.register_step_post_hook(lambda *arguments: average.lerp_(model.dense.bias.data, 0.1))


REFUSED = {
    "is on a node of autograd": lambda model, optimizer: setattr(model, "function", on_a_node),
    "is on a node of autograd,": on_the_accumulator,
    "has been used already": lambda model, optimizer: setattr(model, "function", too_late),
    "packs saved tensors": lambda model, optimizer: setattr(model, "function", packing),
    "changes 'calls', but no Python runs": counting,
    "changes no tensor": lambda model, optimizer: model.dense.bias.register_hook(lambda gradient: None),
    "a tensor outside the model": averaging_outside,
    "cannot read the learning rate": lambda model, optimizer: optimizer.register_step_post_hook(
        lambda optimizer, *rest: model.average.add_(optimizer.param_groups[0]["lr"])
    ),
    "cannot use the optimizer's state": lambda model, optimizer: optimizers.register_optimizer_step_pre_hook(
        lambda optimizer, *rest: optimizer.state[model.dense.bias]
    ),
    "removes a gradient": lambda model, optimizer: model.dense.bias.register_post_accumulate_grad_hook(
        lambda weight: setattr(weight, "grad", None)
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_any_other_hook_is_refused_with_its_line(words, tmp_path):
    model = make()
    with hooked(REFUSED[words], model) as optimizer, pytest.raises(epl.ExportError, match=words) as caught:
        export(model, tmp_path, None, optimizer)
    assert str(caught.value).startswith(__file__)


def test_a_replaced_step_is_refused(tmp_path):
    optimizer = sgd(model := make())
    optimizer.step = lambda: None
    with pytest.raises(epl.ExportError, match="step has been replaced"):
        export(model, tmp_path, None, optimizer)
