"""Scopes become the regions of both functions."""

import copy
import pickle

import pytest
import torch
import transformers
from small_jobs import Job, export, run
from stages import Chain, built, dense, layout, parse, stages
from torch import nn

import epl
from support.interpreter import section

COLOCATED = {"cluster.colocate_split_and_replicate": True}


def assert_evaluates_like_pytorch(model, folder):
    """Returns the text of the module."""
    batch = {"x": torch.randn(6, 4)}
    text = export(model, folder, batch)
    expected = model.eval()(**batch)
    got = {name: torch.tensor(array[0]) for name, array in section(run(folder, batch, "evaluate"), "output").items()}
    torch.testing.assert_close(got, expected if isinstance(expected, dict) else {"loss": expected}, check_dtype=False)
    return text


def test_each_scope_is_a_region(tmp_path):
    body = built(epl.replicate(2, name="body"), lambda: nn.Sequential(dense(), nn.BatchNorm1d(4)))
    model = Chain(body, nn.Tanh(), built(epl.split(device_count=3)))
    text = assert_evaluates_like_pytorch(model, tmp_path)
    for first, second in parse(text):
        assert (first.scope, second.scope) == ('replicate(2) name "body"', "split(3)")
        assert second.weights == ["net.2.weight"]
        assert "nn.tanh" in first.body and "nn.reduce mean" in second.body
        assert not any(word in first.body + second.body for word in ("epl.input", "epl.output"))
    assert parse(text)[0][0].body.count("epl.write") == text.count("epl.write") == 3


def test_one_name_or_one_object_is_one_stage(tmp_path):
    first = epl.replicate(1)
    scopes = [first, first, epl.split(2, "a"), epl.split(2, "a"), epl.replicate(1), epl.replicate(1)]
    expected = ["replicate(1) 0 1", 'split(2) name "a" 2 3', "replicate(1) 4", "replicate(1) 5"]
    assert layout(Chain(*map(built, scopes)), tmp_path) == expected


def test_each_default_strategy_starts_a_stage(tmp_path):
    epl.set_default_strategy(epl.replicate(2))
    model = Chain(dense())
    epl.set_default_strategy(epl.replicate(2))
    model.net.extend([dense(), dense(), built(epl.split(2))])
    assert layout(model, tmp_path) == ["replicate(2) 0", "replicate(2) 1 2", "split(2) 3"]


def test_weightless_code_of_the_default_strategy_makes_no_stage(tmp_path):
    epl.set_default_strategy(epl.replicate(4))
    model = Chain(nn.Sigmoid(), built(epl.replicate(1)), nn.Tanh(), built(epl.split(2)), nn.ReLU())
    first, second = stages(model, tmp_path)
    assert "nn.sigmoid" in first.body and "nn.tanh" in first.body and "nn.relu" in second.body


def test_a_stage_begins_with_its_weightless_modules(tmp_path):
    head = built(epl.split(2), lambda: nn.Sequential(nn.Tanh(), dense()))
    _, second, third = stages(Chain(dense(), head, built(epl.replicate(1), nn.Sigmoid)), tmp_path)
    assert "nn.tanh" in second.body and "nn.sigmoid" in third.body


def test_a_shared_activation_runs_where_it_is_called(tmp_path):
    with epl.split(2):
        shared, head = nn.Tanh(), dense()
    model = Chain(dense(), shared, dense(), head, shared)
    assert layout(model, tmp_path) == ["replicate(1) 0 2", "split(2) 3"]


@pytest.mark.parametrize("container", [list, nn.ModuleList, lambda layers: nn.Sequential(*layers)])
def test_annotate_overrides_the_scope_of_construction(container, tmp_path):
    with epl.replicate(2):
        model = Chain(dense(), dense(), dense())
    epl.annotate(container(model.net)[1:], epl.split(2))
    assert layout(model, tmp_path) == ["replicate(2) 0", "split(2) 1 2"]


def test_annotating_the_whole_leaves_the_parts_their_scopes(tmp_path):
    model = Chain(dense(), dense())
    epl.annotate(model.net[1], epl.split(2))
    epl.annotate(model, epl.replicate(3))
    assert layout(model, tmp_path) == ["replicate(3) 0", "split(2) 1"]


def test_the_later_layers_of_bert_take_the_tied_head_along(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=11, **sizes))
    epl.annotate(model.bert.encoder.layer[1:], epl.replicate(2))
    ids = torch.randint(11, (2, 3))
    first, second = stages(model, tmp_path, {"input_ids": ids, "attention_mask": ids.sign(), "labels": ids})
    assert (first.scope, second.scope) == ("replicate(1)", "replicate(2)")
    assert set(first.weights) & set(second.weights) == {"bert.embeddings.word_embeddings.weight"}
    assert all(".embeddings." in name or ".layer.0." in name for name in first.weights)
    assert not any(".layer.0." in name for name in second.weights)
    assert "nn.cross_entropy" in second.body


def bare_parameter():
    epl.set_default_strategy(epl.replicate(2))
    with epl.split(2):
        table = nn.Parameter(torch.randn(4, 3))
    return Job(lambda self, x: (self.dense(x) @ self.table.T).tanh().mean(), table=table)


def test_a_bare_parameter_and_its_copy_keep_their_scope(tmp_path):
    first, second = stages(copy.deepcopy(bare_parameter()), tmp_path)
    assert (first.scope, second.scope, second.weights) == ("replicate(2)", "split(2)", ["table"])
    assert "nn.tanh" in second.body


def test_a_parent_may_use_the_weights_of_its_parts(tmp_path):
    epl.set_default_strategy(epl.replicate(1))
    model = Chain(dense(), built(epl.split(2)), function=lambda net, x: net[0](x) @ net[1].weight @ net[0].weight)
    assert layout(model, tmp_path) == ["replicate(1) 0", "split(2) 1 0"]


def test_a_tied_weight_is_read_by_both_stages(tmp_path):
    model = Chain(built(epl.replicate(1)), built(epl.replicate(2)))
    model.net[1].weight = model.net[0].weight
    assert layout(model, tmp_path) == ["replicate(1) 0", "replicate(2) 0"]


def test_scopes_opened_in_forward(tmp_path):
    def function(net, x):
        for layer in net[:2]:
            with epl.split(2):
                x = layer(x)
        return net[1](x) @ net[0].weight

    def tied(net, x):
        x = net[0](x)
        with epl.split(2):
            x = net[1](x)
        return x @ net[0].weight

    assert layout(Chain(dense(), dense(), function=function), tmp_path) == ["split(2) 0", "split(2) 1 0"]
    epl.set_default_strategy(epl.replicate(3))
    assert layout(Chain(dense(), dense(), function=tied), tmp_path) == ["replicate(3) 0", "split(2) 1 0"]


def test_a_stage_of_one_mode_is_empty_in_the_other(tmp_path):
    model = Chain(dense(), built(epl.replicate(2), nn.Dropout), built(epl.split(2)))
    train, evaluate = parse(export(model, tmp_path))
    assert [stage.scope for stage in evaluate] == ["replicate(1)", "replicate(2)", "split(2)"]
    assert "nn.dropout" in train[1].body and "nn." not in evaluate[1].body


def test_outputs_come_from_any_stage(tmp_path):
    def function(self, x):
        early = self.dense(x)
        return {"loss": self.head(early).mean() * self.scale, "early": early, "x": x, "scale": self.scale}

    model = Job(function, head=built(epl.split(2), lambda: nn.Linear(3, 2)), scale=nn.Parameter(torch.tensor(2.0)))
    assert len(parse(assert_evaluates_like_pytorch(model, tmp_path))[1]) == 2


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = dense()
        with epl.split(2):
            self.up, self.down = nn.Parameter(torch.randn(4, 8)), nn.Parameter(torch.randn(8, 4))

    def forward(self, x):
        return ((self.gate(x) @ self.up).relu() @ self.down).tanh()


@pytest.mark.parametrize("outer", [epl.replicate(2), None])
def test_colocated_scopes_nest_and_alternate(outer, tmp_path):
    def make():
        return Chain(Layer(), Layer())

    epl.init(COLOCATED)
    found = stages(built(outer, make) if outer else make(), tmp_path)
    assert [stage.scope for stage in found] == ["replicate(2)", "split(2)"] * 2
    assert "nn.relu" in found[1].body and "nn.tanh" in found[2].body and "nn.reduce mean" in found[3].body


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_keep_their_scopes(duplicate, tmp_path):
    model = Chain(built(epl.replicate(2)), built(epl.split(3)))
    epl.set_default_strategy(epl.replicate(4))
    assert layout(duplicate(model), tmp_path) == ["replicate(2) 0", "split(3) 1"]


def test_a_copy_of_a_module_without_a_scope_is_built_in_the_current_one(tmp_path):
    first = dense()
    model = Chain(first, built(epl.split(2), lambda: copy.deepcopy(first)))
    assert layout(model, tmp_path) == ["replicate(1) 0", "split(2) 1"]


def test_scopes_leave_no_visible_trace():
    plain, scoped = nn.Linear(2, 3), built(epl.split(2), lambda: nn.Linear(2, 3))
    assert (repr(scoped), list(scoped.state_dict())) == (repr(plain), list(plain.state_dict()))
    assert all(name.startswith("_") for name in set(dir(scoped)) - set(dir(plain)))
    assert not vars(scoped.weight) and not scoped._forward_hooks and not scoped._forward_pre_hooks
    assert b"epl.scopes" not in pickle.dumps(scoped)


def test_init_resets_everything(tmp_path):
    epl.init(COLOCATED | {"devices": 4})
    assert epl.Env.get().cluster == epl.Cluster(4, None, None, colocate_split_and_replicate=True)
    epl.set_default_strategy(epl.replicate(2))
    old = Chain(dense())
    with epl.split(2):
        epl.init()
        new = Chain(dense())
    assert epl.Env.get().cluster == epl.Cluster(None, None, None, colocate_split_and_replicate=False)
    assert layout(new, tmp_path) == []
    with pytest.warns(UserWarning, match="epl.init has reset this model's scopes"):
        assert layout(old, tmp_path) == []


def test_the_first_init_keeps_the_scopes_of_a_model(tmp_path, monkeypatch):
    monkeypatch.setattr(epl.scope_state.in_force, "initialized", False)
    model = Chain(built(epl.split(2)))
    epl.init()
    assert layout(model, tmp_path) == ["split(2) 0"]
