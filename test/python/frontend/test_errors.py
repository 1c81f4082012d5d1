"""Each thing that `epl.export` refuses, with its message."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from small_jobs import Job, export, sgd
from torch import nn

import epl


def refusal(folder, model=None, *arguments, **options):
    with pytest.raises(epl.ExportError) as caught:
        export(model or Job(), folder, *arguments, **options)
    assert not list(folder.iterdir())
    return str(caught.value)


def place(function, offset=0):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}:"


def test_unsupported_operations_are_reported_together(tmp_path):
    def forward(self, x):
        y = torch.i0(self.dense(x))
        if not self.training:
            y = torch.erfinv(y)
        return y.mode().values.sum()

    assert refusal(tmp_path, Job(forward)).splitlines() == [
        place(forward, 1) + "13: aten.i0.default is not supported",
        place(forward, 4) + "16: aten.mode.default is not supported",
        place(forward, 3) + "17: aten.erfinv.default is not supported",
    ]


def branch(y):
    return y if torch.rand(3).sum() > 1.5 else -y


def masked_assignment(y):
    return y.index_put((y > 0,), y[0])


def write_through_windows(y):
    y[:, :2].unfold(1, 1, 1).i0_()
    return y


BAD_CODE = {
    "branch": (branch, "a branch depends on a random number"),
    "mask": (lambda y: y[y > 0].exp(), "index.Tensor is not supported: a shape or a Python number depends on the data"),
    "size": (lambda y: y[: int(y.argmax())], "depends on the data"),
    "complex": (lambda y: y.cfloat().exp().abs(), "complex numbers can only be made, moved, added and multiplied"),
    "masked_assignment": (masked_assignment, "a mask can only assign one value"),
    "frequency": (lambda y: F.embedding_bag(y.long(), y, scale_grad_by_freq=True), "scale_grad_by_freq must be False"),
    "vmap": (lambda y: torch.vmap(torch.tanh)(y), "torch.vmap is not supported"),
    "wide_range": (lambda y: y * torch.randint(2**30, ()), "at most 2**24 integers"),
    "indirect": (lambda y: y[:3].matrix_exp(), "matrix_exp.default is not supported: it needs aten.linalg_matrix_exp"),
    "empty": (lambda y: y[:, :0].prod(1), "an empty tensor is not supported here"),
    "in_place": (write_through_windows, "aten.i0_.default is not supported"),
    "mistake": (lambda y: y.view(5, 5), "cannot capture the training graph: RuntimeError: shape '[5, 5]' is invalid"),
}


@pytest.mark.parametrize("name", BAD_CODE)
def test_bad_code_is_named_with_its_line(name, tmp_path):
    function, words = BAD_CODE[name]
    message = refusal(tmp_path, Job(lambda self, x: function(self.dense(x)).sum()))
    lines, _ = inspect.getsourcelines(function)
    assert message.startswith(tuple(place(function, offset) for offset in range(len(lines))))
    assert words in message
    assert "\n" not in message


class ExtraState(nn.Module):
    def get_extra_state(self):
        return "notes"


class Hidden(nn.Linear):
    def _save_to_state_dict(self, *arguments):
        pass


def sharing_memory():
    model = Job()
    model.twin = nn.Parameter(model.dense.weight.data)
    return model


def clipping_in_forward(self, x):
    y = self.dense(x)
    self.dense.weight.data.clamp_(-1, 1)
    return y.sum()


def growing(self, x):
    self.queue = torch.cat([self.queue, x])
    return self.dense(self.queue).sum()


BAD_MODELS = {
    "asks whether it is being traced, and its output 'loss' then differs by 100.0%": lambda: Job(
        lambda self, x: self.dense(x).sum() * (2 if torch.compiler.is_compiling() else 1)
    ),
    "the buffer 'queue' changes from torch.float32 (1, 4) to torch.float32 (7, 4)": lambda: Job(
        growing, queue=nn.Buffer(torch.ones(1, 4))
    ),
    "'dense.weight' is torch.float64, but weights must be float32": lambda: Job().double(),
    "'none' is empty": lambda: Job(none=nn.Parameter(torch.zeros(0))),
    "'lazy.weight' has no shape yet": lambda: Job(lazy=nn.LazyLinear(2)),
    "'extra._extra_state' is a str, not a tensor": lambda: Job(extra=ExtraState()),
    "'hidden.weight' is missing from state_dict()": lambda: Job(hidden=Hidden(1, 1)),
    "'twin' and 'dense.weight' share memory": sharing_memory,
    "forward changes 'dense.weight', which the optimizer also trains": lambda: Job(clipping_in_forward),
    "must return the loss or a mapping with 'loss', not a tuple": lambda: Job(lambda self, x: (x.sum(), x)),
    "no tensor named 'loss', only ['y']": lambda: Job(lambda self, x: {"loss": None, "y": x}),
    "a float32 scalar, not torch.float32 of shape (6, 3)": lambda: Job(lambda self, x: self.dense(x)),
    "the output 'w' has shape (3,), but must be a scalar or have a row for each of the 6 examples": lambda: Job(
        lambda self, x: {"loss": self.dense(x).sum(), "w": self.dense.bias * 2}
    ),
    "every parameter of the optimizer is frozen": lambda: Job().requires_grad_(False),
}


@pytest.mark.parametrize("words", BAD_MODELS)
def test_bad_model(words, tmp_path):
    assert words in refusal(tmp_path, BAD_MODELS[words]())


def test_a_function_is_not_a_model(tmp_path):
    assert "must be a torch.nn.Module, not a function" in refusal(tmp_path, branch, None, sgd(Job()))


BAD_BATCHES = {
    "the batch must be a dict of tensors": [torch.ones(6, 4)],
    "the column 'x' is a list, not a tensor": {"x": [1.0]},
    "the column 'x' is torch.float64; use float32": {"x": torch.ones(6, 4).double()},
    "the column 'x' has shape (), but needs a row for each example": {"x": torch.tensor(1.0)},
    "the column 'y' has 5 rows, but 'x' has 6": {"x": torch.ones(6, 4), "y": torch.ones(5)},
    "unexpected keyword argument 'y'": {"y": torch.ones(6, 4)},
}


@pytest.mark.parametrize("words", BAD_BATCHES)
def test_bad_batch(words, tmp_path):
    assert words in refusal(tmp_path, None, BAD_BATCHES[words])


def with_a_repeat(model):
    optimizer = sgd(model)
    optimizer.param_groups[0]["params"].append(model.dense.bias)
    return optimizer


BAD_OPTIMIZERS = {
    "lists 'dense.bias' twice": with_a_repeat,
    "a tensor of shape (3, 4) that is not a parameter of the model": lambda model: sgd(Job()),
}


@pytest.mark.parametrize("words", BAD_OPTIMIZERS)
def test_bad_optimizer(words, tmp_path):
    model = Job()
    assert words in refusal(tmp_path, model, optimizer=BAD_OPTIMIZERS[words](model))


def test_bad_options(tmp_path):
    assert "another optimizer" in refusal(tmp_path, lr_scheduler=torch.optim.lr_scheduler.StepLR(sgd(Job()), 1))
    assert "clip_norm must be a positive number or None, not 0" in refusal(tmp_path, clip_norm=0)


def test_a_failed_export_keeps_the_earlier_files(tmp_path):
    export(Job(), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(epl.ExportError):
        export(Job(lambda self, x: self.dense(x).i0().sum()), tmp_path)
    with pytest.raises(epl.ExportError, match=r"cannot write to .*model\.mlir: File exists"):
        export(Job(), tmp_path / "model.mlir")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
