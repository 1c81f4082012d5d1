"""What the trainer carries from call to call and from run to run, and what it must not ignore."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.utils.data import DataLoader, TensorDataset

import epl


class Net(torch.nn.Linear):
    def forward(self, x, label, mask=None, scale=1.0):
        each = super().forward(x) * scale
        errors = each.square().sum(1)
        return {"loss": F.cross_entropy(each, label), "fixed": errors.sum() / 1024, "mean": errors.sum() / len(x)}


def examples(count):
    generator = torch.Generator().manual_seed(count)
    return {"x": torch.randn(count, 4, generator=generator), "label": torch.randint(3, (count,), generator=generator)}


BATCH = examples(4)


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def make(batch=BATCH, **options):
        torch.manual_seed(0)
        epl.init()
        model = Net(4, 3)
        optimizer = torch.optim.SGD([{"params": [model.weight]}, {"params": [model.bias], "lr": 0.2}], 0.1)
        return model, optimizer, epl.compile(model, batch, optimizer, cache=cache, threads=1, **options)

    return make


def losses(trainer, data, **options):
    return [record["loss"] for record in trainer.train(data, progress=False, **options)]


def shuffled():
    torch.manual_seed(1)
    return DataLoader(TensorDataset(*examples(12).values()), 4, shuffle=True)


def test_later_calls_and_resumed_runs_go_on_with_the_next_batch(make, tmp_path):
    unbroken = losses(make()[2], shuffled(), steps=15)
    trainer, loader = make(checkpoint_dir=tmp_path)[2], shuffled()
    got = losses(trainer, loader, steps=2) + losses(trainer, loader, steps=1) + losses(trainer, loader)
    got += losses(trainer, loader, steps=4)
    trainer, loader = make(checkpoint_dir=tmp_path)[2], shuffled()
    assert got + losses(trainer, loader, epochs=2) == unbroken


def test_a_stored_position_is_read_or_named(make, tmp_path):
    batches = [examples(4) | {"x": BATCH["x"] * scale} for scale in range(1, 5)]
    losses(make(checkpoint_dir=tmp_path)[2], batches, steps=1)
    (tmp_path / "data-position.json").write_text('{"version": 1, "step": 0, "taken": 2, "length": 4}')
    assert len(losses(make(checkpoint_dir=tmp_path)[2], batches)) == 1
    (tmp_path / "data-position.json").write_text('{"version": 2}')
    with pytest.raises(epl.DataError, match=r"data-position\.json: it has version 2"):
        losses(make(checkpoint_dir=tmp_path)[2], batches)


def test_edits_to_the_optimizer_are_followed_or_refused(make):
    model, optimizer, trainer = make()
    optimizer.param_groups[1]["lr"] /= 4
    trainer.train([BATCH], progress=False)
    model(**BATCH)["loss"].backward()
    optimizer.step()
    torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()))

    for edit, words in [
        (lambda: optimizer.param_groups[0].update(lr=math.nan), "rate is nan"),
        (lambda: optimizer.param_groups[1].update(weight_decay=0.1), "'weight_decay' has changed"),
        (lambda: optimizer.register_step_post_hook(print), "hooks have changed"),
        (lambda: model.bias.requires_grad_(False), "parameters have changed"),
    ]:
        edit()
        with pytest.raises(epl.ConfigError, match=words):
            trainer.train([BATCH], progress=False)


def test_what_forward_takes_is_never_ignored(make):
    model, _, trainer = make(BATCH | {"scale": 2.0})
    assert losses(trainer, [BATCH | {"mask": None, "other": "text"}]) == [
        pytest.approx(model(**BATCH, scale=2.0)["loss"].item())
    ]
    with pytest.raises(epl.DataError, match="has 'mask', which forward takes but the example batch lacked"):
        trainer.evaluate(BATCH | {"mask": torch.ones(4)})
    with pytest.raises(epl.DataError, match=r"has another 'scale' than the example batch's 2\.0"):
        trainer.train([BATCH | {"scale": 3.0}])
    with pytest.raises(epl.DataError, match=r"has the shape \(4,\) of one example, and lacks the batch's dimension"):
        trainer.train([{name: column[0] for name, column in BATCH.items()}])


def test_evaluation_tells_a_constant_from_the_size_of_the_batch(make):
    model, _, trainer = make()
    expected = {name: pytest.approx(each.item(), rel=1e-5) for name, each in model(**examples(22)).items()}
    assert trainer.evaluate(examples(22), progress=False) == expected | {"step": 0, "examples": 22}


def test_classes_in_evaluation_after_soft_labels_in_training(make):
    soft = BATCH | {"label": torch.rand(4, 3).softmax(1)}
    model, _, trainer = make(soft)
    trainer.train([soft], progress=False)
    model.load_state_dict(trainer.state_dict())
    got = trainer.evaluate(iter([BATCH, examples(3)]), progress=False)["loss"]
    assert got == pytest.approx((4 * model(**BATCH)["loss"] + 3 * model(**examples(3))["loss"]).item() / 7)


def test_training_goes_on_after_a_batch_without_labels(make):
    got = losses(make()[2], [BATCH | {"label": torch.full((4,), -100)}, BATCH])
    assert math.isnan(got[0])
    assert got[1:] == losses(make()[2], [BATCH])


class Branching(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return {"loss": y.square().mean() if y.abs().max() < 100 else y.sum(), "y": y}


def test_a_branch_that_goes_the_other_way_ends_the_run_at_its_line():
    epl.init(epl.Config({"devices": 2, "pipeline.num_micro_batch": 2}))
    model, x = Branching(4, 2), BATCH["x"]
    trainer = epl.compile(model, {"x": x}, torch.optim.SGD(model.parameters(), 0.1), cache=False, threads=1)
    torch.testing.assert_close(trainer.predict({"x": x[:3]}, progress=False)["y"], model(x)["y"][:3])
    with pytest.raises(epl.RunError, match=r"test_trainer_state\.py:\d+.* in step 2, this condition is False"):
        losses(trainer, [{"x": x}, {"x": x * 1e6}])


def test_a_bf16_model_trains_and_is_saved_as_it_came(tmp_path):
    torch.manual_seed(0)
    epl.init()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=30, tie_word_embeddings=True, initializer_range=0.2, **sizes)
    model, ids = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), torch.randint(30, (2, 9))
    batch = {"input_ids": ids, "labels": ids, "use_cache": False}
    with epl.compile(model, batch, torch.optim.SGD(model.parameters(), 0.1), cache=False, threads=1) as trainer:
        got = losses(trainer, [batch], steps=3)
        trainer.save_pretrained(tmp_path)
    twin, expected = copy.deepcopy(model).float(), []
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        expected.append(twin(**batch).loss)
        expected[-1].backward()
        optimizer.step()
    assert got == pytest.approx([each.item() for each in expected], rel=5e-3)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert saved.dtype == torch.bfloat16
    assert saved(**batch).loss.item() == pytest.approx(twin(**batch).loss.item(), rel=1e-2)
