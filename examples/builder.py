"""A two-stage perceptron for handwritten digits, built without PyTorch. Writes the model and its data to a folder."""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sklearn.datasets import load_digits

import epl
from epl.builder import Model, Tensor, cross_entropy

BATCH = 32


def dense(model: Model, name: str, x: Tensor, width: int) -> Tensor:
    weight = model.random_parameter(f"{name}.weight", (x.shape[-1], width), deviation=x.shape[-1] ** -0.5)
    return x @ weight + model.random_parameter(f"{name}.bias", (width,), deviation=0)


def build() -> Model:
    model = Model()
    pixels, label = model.input("pixels", (BATCH, 64)), model.input("label", (BATCH,), "i64")
    with model.replicate(1):
        hidden = dense(model, "hidden", pixels / 16, 128).apply("relu")
    with model.replicate(1):
        logits = dense(model, "head", hidden, 10)
        model.output("loss", cross_entropy(logits, label).reduce("mean"))
        model.output("accuracy", logits.argmax(1).compare("eq", label).cast("f32").reduce("mean"))
    model.optimizer("adam", lr=3e-3)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    epl.init({"pipeline.num_micro_batch": 2})
    build().save(folder)
    pixels, label = load_digits(return_X_y=True)
    save_file({"pixels": np.ascontiguousarray(pixels, np.float32), "label": label}, folder / "digits.safetensors")


if __name__ == "__main__":
    main()
