"""Whole networks through ONNX, against PyTorch."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from networks import dense, from_pytorch, imported
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

from support import tools
from support.interpreter import interpret

TRAINING = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_resnet18_predicts_as_pytorch_and_trains_on_two_ranks(tmp_path):
    model = torchvision.models.resnet18(num_classes=10)
    x, label = torch.randn(16, 3, 32, 32), torch.randint(10, (16,))
    twin = copy.deepcopy(model).double()
    source = from_pytorch(model, {"x": x[:2]}, tmp_path / "net.onnx", **TRAINING)
    # The export ran the model, which moved its running statistics.
    twin.load_state_dict(
        {each.name: torch.tensor(numpy_helper.to_array(each)) for each in onnx.load(source).graph.initializer},
        strict=False,
    )
    module, weights = imported(source, tmp_path, "--batch-size=8", "--optimizer=sgd lr=0.001")
    executable = tools.build(module, tmp_path / "model", "devices=2")

    data = {"x": x.numpy(), "label": label.numpy()}
    tools.execute(executable, "predict", weights, {"x": data["x"][:11]}, "--output", tmp_path / "predicted")
    expected = twin.eval()(x[:11].double()).detach()
    np.testing.assert_allclose(load_file(tmp_path / "predicted")["y"], expected, atol=1e-4)

    log, state = tools.train(executable, weights, data, steps=1)
    loss = F.cross_entropy(twin.train()(x[:8].double()), label[:8])
    loss.backward()
    assert log[0]["loss"] == pytest.approx(loss.item(), rel=1e-4)
    start = load_file(weights)
    for name, weight in twin.named_parameters():
        error = (start[name] - state[name]) / 0.001 - weight.grad.numpy()
        assert np.linalg.norm(error) < 0.02 * weight.grad.norm(), name
    np.testing.assert_allclose(state["layer2.0.bn1.running_mean"], twin.layer2[0].bn1.running_mean, atol=1e-4)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = transformers.BertConfig(vocab_size=20, num_labels=3, pad_token_id=None, **sizes, **rates)
        self.bert = transformers.BertForSequenceClassification(config)

    def forward(self, ids, mask):
        return self.bert(input_ids=ids, attention_mask=mask).logits


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(20, 4)
        self.lstm, self.gru = torch.nn.LSTM(4, 3, batch_first=True, bidirectional=True), torch.nn.GRU(6, 3)

    def forward(self, ids, mask):
        return self.gru(self.lstm(self.words(ids) * mask[..., None])[0].transpose(0, 1))[1][0]


@pytest.mark.parametrize(("kind", "opset"), [(Encoder, 14), (Encoder, 20), (Recurrent, 13)])
def test_sequence_models_take_pytorchs_step_in_parallel(kind, opset, tmp_path):
    model, label = kind(), torch.randint(3, (4,))
    inputs = {"ids": torch.randint(20, (4, 5)), "mask": (torch.arange(5) < torch.tensor([[5], [2], [3], [4]])).long()}
    source = from_pytorch(
        model, {name: each[:3] for name, each in inputs.items()}, tmp_path / "n.onnx", opset, **TRAINING
    )
    module, weights = imported(source, tmp_path, "--batch-size=4", "--optimizer=sgd lr=1")
    local = tools.parallelize(module, tmp_path / "local.mlir", "devices=2 pipeline.num_micro_batch=2")
    got = interpret(local, weights, {name: each.numpy() for name, each in (inputs | {"label": label}).items()})
    F.cross_entropy(model(**inputs), label).backward()
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(got[f"state/{name}"], (weight - weight.grad).detach(), atol=1e-5, err_msg=name)


LOSSES = {
    "cross-entropy": (None, F.cross_entropy),
    "cross-entropy after softmax": ("Softmax", F.cross_entropy),
    "binary-cross-entropy": (None, F.binary_cross_entropy_with_logits),
    "binary-cross-entropy after sigmoid": ("Sigmoid", F.binary_cross_entropy_with_logits),
    "mse": (None, F.mse_loss),
    "l1": (None, F.l1_loss),
    "output": (None, lambda y, label: y.mean()),
}


@pytest.mark.parametrize("name", LOSSES)
def test_loss_and_clipping(name, tmp_path):
    last, reference = LOSSES[name]
    network = dense(*([helper.make_node(last, ["y"], ["z"])] if last else []))
    flags = f"--loss={name.split()[0]}", "--label=goal", "--optimizer=SGD lr=1 maximize=true", "--clip-norm=0.1"
    module, weights = imported(network, tmp_path, *flags)
    x, goal = torch.randn(4, 3), torch.tensor([1, 0, -100, 1]) if reference is F.cross_entropy else torch.rand(4, 2)
    got = interpret(tools.parallelize(module, tmp_path / "local.mlir"), weights, {"x": x.numpy(), "goal": goal.numpy()})
    weight = torch.tensor(load_file(weights)["w"], requires_grad=True)
    loss = reference(x @ weight, goal)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(weight, 0.1)
    assert got["output/loss"] == pytest.approx(loss.item(), abs=1e-6)
    np.testing.assert_allclose(got["state/w"], (weight + weight.grad).detach(), atol=1e-6)


@pytest.mark.parametrize("dtype", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE])
@pytest.mark.parametrize("external", [False, True])
def test_weights_in_other_types_and_places(dtype, external, tmp_path):
    numbers = [0, -2.5, 2**-20, 384, 0.125, -1]
    network = dense()
    stored = helper.make_tensor("w", dtype, [3, 2], numbers)
    network.graph.initializer[0].CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(stored), "w") if external else stored
    )
    onnx.save(network, tmp_path / "net.onnx", save_as_external_data=external, location="net.data", size_threshold=0)
    assert (tmp_path / "net.data").exists() == external
    assert load_file(imported(tmp_path / "net.onnx", tmp_path)[1])["w"].ravel().tolist() == numbers


def test_frozen_weights_masks_and_training_mode(tmp_path):
    network = dense(
        helper.make_node("Add", ["y", "bias"], ["shifted"]),
        helper.make_node("BatchNormalization", ["shifted", "gain", "offset", "mean", "variance"], ["normal"]),
        helper.make_node("Dropout", ["normal"], ["dropped"]),
        helper.make_node("Add", ["dropped", "mask"], ["z"]),
        shape=("batch", "width"),
    )
    vectors = dict.fromkeys(["bias", "gain", "offset", "mean", "variance"], (1, 1)) | {"mask": (0, -np.inf)}
    network.graph.initializer.extend(numpy_helper.from_array(np.float32(v), name) for name, v in vectors.items())
    flags = "--batch-size=4", "--dim", "width=3", "--freeze=^bi"
    text = imported(network, tmp_path, *flags)[0].read_text()
    assert "for [@gain, @offset, @w]" in text
    assert "nn.dropout" not in text and "epl.write" not in text
    train, evaluate = imported(network, tmp_path, *flags, "--training-mode")[0].read_text().split("function evaluate")
    assert "nn.dropout" in train and "epl.write @variance" in train
    assert "nn.dropout" not in evaluate and "nn.batch_norm" not in evaluate


@pytest.mark.parametrize(("sizes", "expected"), [(None, np.s_[:, 2]), (2, np.s_[:, 2:]), ([1, 2], np.s_[:, 1:])])
def test_a_part_of_a_split_sequence(sizes, expected, tmp_path):
    network = dense(
        helper.make_node("Gemm", ["y", "w"], ["wide"], transB=1),
        helper.make_node("SplitToSequence", ["wide", "sizes" if sizes else ""], ["parts"], axis=1, keepdims=0),
        helper.make_node("SequenceAt", ["parts", "last"], ["z"]),
    )
    constants = {"sizes": sizes or 0, "last": -1}
    network.graph.initializer.extend(numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
    module, weights = imported(network, tmp_path, "--loss=output")
    x, w = torch.randn(4, 3).numpy(), load_file(weights)["w"]
    got = interpret(module, weights, {"x": x}, "evaluate")["output/z"][0]
    np.testing.assert_allclose(got, (x @ w @ w.T)[expected], atol=1e-5)
