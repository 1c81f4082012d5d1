"""Other libraries' models, unchanged, under each kind of layout; and batch norm with local statistics."""

import copy
import functools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from small_jobs import Job, export, sgd
from test_models import IMAGE_MODELS, LANGUAGE_MODELS, NO_DROPOUT, SIZES

import epl
from support import tools
from support.interpreter import interpret

BATCH = 8
LAYOUTS = ["devices=2 zero.level=v2", "split.device_count=2", "devices=4 pipeline.num_stages=2 zero.level=v1"]
MICRO_BATCHES = " pipeline.num_micro_batch=2"


def words():
    mask = (torch.arange(7) < torch.randint(2, 8, (BATCH, 1))).long()
    ids = torch.randint(2, 23, (BATCH, 7)) * mask
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def images():
    return {"pixel_values": torch.randn(BATCH, 3, 8, 8), "labels": torch.randint(3, (BATCH,))}


def classifier(net):
    return Job(lambda self, pixel_values, labels: F.cross_entropy(self.net(pixel_values), labels), net=net)


def vit():
    return transformers.ViTForImageClassification(
        transformers.ViTConfig(image_size=8, patch_size=4, num_labels=3, **SIZES)
    )


def roberta():
    return transformers.RobertaForMaskedLM(transformers.RobertaConfig(vocab_size=23, **SIZES, **NO_DROPOUT))


def contrastive():
    def forward(self, x, y):
        scores = F.normalize(self.dense(x)) @ F.normalize(self.other(y)).T
        return F.cross_entropy(scores * 5, torch.arange(BATCH), label_smoothing=0.1)

    return Job(forward, other=torch.nn.Linear(4, 3)), {"x": torch.randn(BATCH, 4), "y": torch.randn(BATCH, 4)}


# Each gives a model and a batch. Those of the second group need the whole batch at once.
MODELS = {name: lambda make=make: (make(), words()) for name, make in (LANGUAGE_MODELS | {"roberta": roberta}).items()}
MODELS["vit"] = lambda: (vit(), images())
WHOLE = {name: lambda name=name: (classifier(IMAGE_MODELS[name]()), images()) for name in ("resnet", "mobilenet_v3")}
WHOLE["contrastive"] = contrastive


def widened(batch):
    return {name: column.double() if column.is_floating_point() else column for name, column in batch.items()}


def assert_step(folder, batch, layout, expected):
    local = tools.parallelize(folder / "model.mlir", folder / "local.mlir", layout)
    got = interpret(local, folder / "weights.safetensors", {name: column.numpy() for name, column in batch.items()})
    compared = [name for name in expected if f"state/{name}" in got]
    assert len(compared) >= len({tensor.data_ptr() for tensor in expected.values()})
    for name in compared:
        np.testing.assert_allclose(got[f"state/{name}"], expected[name], rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", MODELS | WHOLE)
def test_a_step_is_pytorchs_under_every_layout(name, tmp_path):
    model, batch = (MODELS | WHOLE)[name]()
    export(model, tmp_path, batch)
    twin = copy.deepcopy(model).double()
    result = twin(**widened(batch))
    getattr(result, "loss", result).backward()
    sgd(twin).step()
    for layout in LAYOUTS:
        assert_step(tmp_path, batch, layout + (MICRO_BATCHES if name in MODELS else ""), twin.state_dict())


@pytest.mark.parametrize(
    ("scope", "layout", "runs"),
    [
        (None, "devices=2", 2),
        (None, "devices=2 pipeline.num_micro_batch=2", 4),
        (None, "split.device_count=2 pipeline.num_stages=2 pipeline.num_micro_batch=4", 4),
        (functools.partial(epl.split, 2), "pipeline.num_micro_batch=2", 4),
    ],
)
def test_local_statistics_are_those_of_each_run_of_rows(scope, layout, runs, tmp_path):
    nn = torch.nn
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3))
    model, batch = classifier(net), images()
    if scope:
        epl.annotate(net[:4], epl.replicate(2))
        epl.annotate(net[4], scope())
    export(model, tmp_path, batch)

    # Each run takes the step alone; the whole step is their mean, running statistics included.
    states = []
    for rows in torch.arange(BATCH).chunk(runs):
        twin = copy.deepcopy(model).double()
        twin(**widened({name: column[rows] for name, column in batch.items()})).backward()
        sgd(twin).step()
        states.append(twin.state_dict())
    expected = {name: sum(state[name] for state in states) / runs for name in states[0]}
    assert_step(tmp_path, batch, f"{layout} batch_norm.statistics=local", expected)
