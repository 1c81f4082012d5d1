"""Executables on one and three ranks against PyTorch in float64."""

import copy

import pytest
import torch
from safetensors.torch import load_file

from end_to_end import models
from end_to_end.exported import Exported, rows, train_in_pytorch, widened
from support import tools

CASES = {
    "bert": (models.bert, 0.5),
    "gpt2": (models.gpt2, 0.5),
    "convnet": (models.ConvNet, None),
    "experts": (models.Experts, None),
}


@pytest.fixture(scope="module", params=CASES)
def job(request, tmp_path_factory):
    make, clip_norm = CASES[request.param]
    return Exported(make, tmp_path_factory.mktemp(request.param), clip_norm)


@pytest.mark.parametrize("ranks", [1, 3])
def test_trains_like_pytorch(job, ranks):
    losses, norms, twin = train_in_pytorch(job.model, job.data, job.clip_norm)
    log, saved = job.train(ranks)
    assert [record["loss"] for record in log] == pytest.approx(losses, rel=1e-5)
    if job.clip_norm:
        assert min(norms) > job.clip_norm, "every step should clip"
        assert [record["grad_norm"] for record in log] == pytest.approx(norms, rel=1e-4)

    loaded = copy.deepcopy(job.model)
    loaded.load_state_dict({name: torch.from_numpy(array) for name, array in saved.items()})
    torch.testing.assert_close(loaded.double().state_dict(), twin.state_dict(), rtol=1e-5, atol=2e-6)


def test_no_rank_needs_the_rows_of_another(job):
    local = tools.parallelize(job.folder / "model.mlir", job.folder / "local.mlir", "devices=3").read_text()
    assert "epl.all_reduce" in local
    assert "epl.all_gather" not in local


def test_a_short_last_batch_is_exact(job):
    """The last batch has three real rows: two on the first rank, one on the second and none on the third."""
    count = models.BATCH + 3
    data = rows(job.data, 0, count)
    twin = copy.deepcopy(job.model).double().eval()
    with torch.no_grad():
        whole = twin(**widened(data))

    record = tools.evaluate(job.executable(3), job.weights, job.save(data))
    assert record["examples"] == count
    assert record["loss"] == pytest.approx(whole["loss"].item(), rel=1e-5)

    del data["labels"]
    output = job.folder / "predicted.safetensors"
    tools.execute(job.executable(3), "predict", job.weights, job.save(data), "--output", output)
    expected = whole["logits"].float()
    torch.testing.assert_close(load_file(output), {"logits": expected}, rtol=1e-4, atol=1e-5)


def test_dropout_depends_on_the_seed_and_not_on_the_ranks(tmp_path):
    job = Exported(lambda: models.bert(dropout=0.3), tmp_path)

    def losses(ranks, seed):
        return [record["loss"] for record in job.train(ranks, seed)[0]]

    alone = losses(1, seed=5)
    assert losses(2, seed=5) == pytest.approx(alone, rel=1e-5)
    assert losses(3, seed=5) == pytest.approx(alone, rel=1e-5)
    assert losses(1, seed=6) != pytest.approx(alone, rel=1e-3)
