"""What `epl.export` writes, and what it leaves alone."""

import copy
import inspect
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from small_jobs import Job, assert_trains_like_pytorch, export
from torch import nn

import epl


def functions(text):
    return text.split("epl.function")[1:]


def through_body(self, x):
    return self.body(x).square().mean()


@pytest.mark.parametrize("training", [True, False])
def test_nothing_of_the_callers_changes(training, tmp_path):
    def forward(self, x):
        return through_body(self, x.mul_(2)) + torch.rand(())

    model = Job(forward, body=nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Dropout(0.1))).train(training)
    model.body[2].train(not training)
    batch = {"x": torch.randn(6, 4)}

    def snapshot():
        modes = [module.training for module in model.modules()]
        return copy.deepcopy((model.state_dict(), batch, torch.get_rng_state(), modes))

    before = snapshot()
    export(model, tmp_path, batch)
    torch.testing.assert_close(snapshot(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.mlir", "weights.safetensors"]


def test_each_function_has_its_mode(tmp_path):
    model = Job(through_body, body=nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.BatchNorm1d(4))).eval()
    train, evaluate = functions(export(model, tmp_path))
    assert "nn.dropout" in train
    assert train.count("epl.write") == 3
    assert "nn.dropout" not in evaluate
    assert "epl.write" not in evaluate


def test_a_part_in_eval_mode_stays_so(tmp_path):
    model = Job(through_body, body=nn.Sequential(nn.BatchNorm1d(4).eval(), nn.Linear(4, 4), nn.BatchNorm1d(4)))
    text = assert_trains_like_pytorch(model, {"x": torch.randn(6, 4)}, tmp_path)
    assert "epl.write @body.2.running_var" in text
    assert "epl.write @body.0" not in text


def test_tied_frozen_and_unused_weights(tmp_path):
    model = Job(through_body, body=nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)))
    model.body[2].weight = model.body[0].weight
    model.body[0].bias.requires_grad_(False)
    text = assert_trains_like_pytorch(model, {"x": torch.randn(6, 4)}, tmp_path)
    assert '@body.0.weight : tensor<4x4xf32> aliases ["body.2.weight"]' in text
    assert "for [@dense.weight, @dense.bias, @body.0.weight, @body.2.bias]" in text
    expected = {name: tensor for name, tensor in model.state_dict().items() if name != "body.2.weight"}
    torch.testing.assert_close(load_file(tmp_path / "weights.safetensors"), expected, rtol=0, atol=0)


def test_buffers_that_forward_changes(tmp_path):
    def forward(self, x):
        y = self.dense(x)
        if self.training:
            self.count += 1
            self.average = 0.9 * self.average + 0.1 * y.detach().mean(0)
            self.hidden.data[1:].add_(1)
            self.hidden.data = self.hidden * 0.75
            self.norm(y[None].mT)
        return ((y - self.average) * self.hidden.clone()).square().mean() / self.count

    model = Job(
        forward,
        count=nn.Buffer(torch.tensor(1)),
        average=nn.Buffer(torch.zeros(3)),
        hidden=nn.Buffer(torch.ones(3), persistent=False),
        norm=nn.InstanceNorm1d(3, track_running_stats=True),
    )
    text = assert_trains_like_pytorch(model, {"x": torch.randn(6, 4)}, tmp_path, steps=3)
    assert "@hidden : tensor<3xf32> role constant" in text


def test_a_change_in_eval_mode_is_warned_of(tmp_path):
    model = Job(lambda self, x: self.dense(x).sum() * self.count.add_(1), count=nn.Buffer(torch.tensor(1)))
    with pytest.warns(UserWarning, match="changes 'count' in eval mode"):
        train, evaluate = functions(export(model, tmp_path))
    assert "epl.write @count" in train
    assert "epl.write" not in evaluate


def test_only_large_constants_go_to_the_weights_file(tmp_path):
    def forward(self, x):
        return (self.dense(x) * self.small).sum() * (self.large.mean() + self.plain.mean() + self.zeros.sum())

    constants = {"small": torch.randn(3), "large": torch.randn(2000), "zeros": torch.zeros(2000)}
    buffers = {name: nn.Buffer(tensor, persistent=False) for name, tensor in constants.items()}
    text = assert_trains_like_pytorch(
        Job(forward, plain=torch.randn(2000), **buffers), {"x": torch.randn(6, 4)}, tmp_path
    )
    assert re.findall(r"@(\w+) : \S+ role constant", text) == ["large", "plain"]
    assert set(load_file(tmp_path / "weights.safetensors")) == {"dense.weight", "dense.bias", "large", "plain"}


def test_a_meta_model_has_initialisers_in_the_place_of_weights(tmp_path):
    text = export(Job(through_body, body=nn.BatchNorm1d(4)), tmp_path)
    with torch.device("meta"):
        model, batch = Job(through_body, body=nn.BatchNorm1d(4)), {"x": torch.randn(6, 4)}
    assert re.sub(r" init \w+\([^)]*\)", "", export(model, tmp_path, batch)) == text
    assert not load_file(tmp_path / "weights.safetensors")


OPTIMIZERS = {
    "sgd": lambda groups: torch.optim.SGD(groups, 0.1, momentum=0.8, nesterov=True),
    "adam": lambda groups: torch.optim.Adam(groups, torch.tensor(0.125), (0.8, 0.9), 1e-3, amsgrad=True),
    "decoupled_adam": lambda groups: torch.optim.Adam(groups, 0.1, decoupled_weight_decay=True),
    "adamw": lambda groups: torch.optim.AdamW(groups, 0.1, maximize=True),
    "rmsprop": lambda groups: torch.optim.RMSprop(groups, 0.01, 0.9, 1e-3, momentum=0.5, centered=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_groups(name, tmp_path):
    def optimizer(model):
        groups = [{"params": [model.dense.weight], "weight_decay": 0.3}, {"params": [model.dense.bias], "lr": 0.05}]
        return OPTIMIZERS[name](groups)

    assert_trains_like_pytorch(Job(), {"x": torch.randn(6, 4)}, tmp_path, optimizer, 3, clip_norm=0.5, tolerance=1e-5)


def test_outputs_and_input_types(tmp_path):
    def forward(self, x, same, pixels, keep, unused):
        y = self.dense(x + same) * pixels * keep
        return {"loss": y.mean().reshape(1), "nothing": None, "y": y, "more": (y.argmax(1), "text")}

    x = torch.randn(6, 4)
    batch = {"x": x, "same": x, "pixels": torch.ones(6, 1, dtype=torch.uint8), "keep": x[:, :1] > 0, "unused": x}
    train, evaluate = functions(export(Job(forward), tmp_path, batch))
    assert re.findall(r'epl.output "(.*?)"', train) == ["loss"]
    assert re.findall(r'epl.output "(.*?)"', evaluate) == ["loss", "y", "more.0"]
    inputs = dict(re.findall(r'epl.input "(\w+)" : tensor<6x.x(\w+)>', train))
    assert inputs == {"x": "f32", "same": "f32", "pixels": "i32", "keep": "i1"}


def test_locations_are_the_innermost_outside_pytorch(tmp_path):
    def helper(y):
        return 1 + torch.tanh(y)

    text = export(Job(lambda self, x: helper(self.dense(x)).mean()), tmp_path)
    line = inspect.getsourcelines(helper)[1]
    assert re.search(rf'nn.tanh .* loc\("{re.escape(__file__)}":{line + 1}:20\)', text)
    assert re.search(rf'nn.contract .* loc\("{re.escape(__file__)}":{line + 3}:46\)', text)


def test_the_graph_is_lean(tmp_path):
    def forward(self, x, label):
        x.exp().sort()
        return F.cross_entropy(self.dense(x.view(6, 2, 4).contiguous().float()).mean(1), label)

    train, _ = functions(export(Job(forward), tmp_path, {"x": torch.randn(6, 2, 4), "label": torch.zeros(6).long()}))
    assert not re.search(r"nn\.(exp|reshape|transpose|cast)", train)
    assert "(tensor<6x2x4xf32>, tensor<3x4xf32>) -> tensor<6x2x3xf32>" in train


def test_einsum_builds_no_needless_outer_product(tmp_path):
    model = Job(lambda self, x: torch.einsum("bi,ok,ik->bo", x, self.far, self.near).sum())
    model.far, model.near = nn.Parameter(torch.randn(7, 5)), nn.Parameter(torch.randn(4, 5))
    train, _ = functions(export(model, tmp_path))
    assert train.count("nn.contract") == 2
    assert not re.search(r"tensor<(\d+x){3}", train)


def test_the_config_is_stored(tmp_path):
    epl.init(epl.Config({"pipeline.strategy": "preferbackward", "devices": 2}))
    assert 'config {devices = "2", pipeline.strategy = "PreferBackward"}' in export(Job(), tmp_path)
    epl.init()
    assert "config {" not in export(Job(), tmp_path)


def test_the_manuals_example(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "pytorch.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {"__name__": "example"})
    assert 'epl.output "logits"' in (tmp_path / "out" / "model.mlir").read_text()


def test_a_nested_output_without_rows_is_left_out(tmp_path):
    def forward(self, x):
        return {"loss": self.dense(x).sum(), "memories": [x.T, x]}

    with pytest.warns(UserWarning, match="'memories.0' has no row for each example"):
        text = export(Job(forward), tmp_path)
    assert '"memories.1"' in text
    assert '"memories.0"' not in text
