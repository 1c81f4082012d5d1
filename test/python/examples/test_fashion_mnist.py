"""The Fashion-MNIST example, on small synthetic files in that data set's format."""

import gzip
import re
import sys

import numpy as np
import pytest

from support.tools import run

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def idx(values):
    return bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.astype(np.uint8).tobytes()


def write_part(folder, part, count):
    """Noise, with a bright band whose height gives the class."""
    random = np.random.default_rng(count)
    labels, images = random.integers(10, size=count), random.integers(40, size=(count, 28, 28))
    images[np.arange(28) // 2 - 2 == labels[:, None]] = 255
    (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
    (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels)))


def test_one_epoch_learns_the_classes(examples, tmp_path):
    write_part(tmp_path, "train", 12 * 96 + 5)
    write_part(tmp_path, "t10k", 100)
    output = run(sys.executable, examples / "fashion_mnist.py", "--data", tmp_path)
    assert float(re.fullmatch(r"Accuracy on 100 test images: (.*)%", output.splitlines()[-1])[1]) >= 95


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGES, None, "is missing: install Debian's dataset-fashion-mnist"),
        (IMAGES, b"not compressed", f"cannot read .*{IMAGES}"),
        (LABELS, gzip.compress(idx(np.arange(4)))[:-9], f"cannot read .*{LABELS}"),
        (LABELS, gzip.compress(b""), f"cannot read .*{LABELS}"),
        (LABELS, gzip.compress(idx(np.arange(4))[:-1]), "is not a whole IDX file of N bytes"),
        (IMAGES, gzip.compress(idx(np.ones((4, 14, 56)))), "is not a whole IDX file of N x 28 x 28 bytes"),
        (LABELS, gzip.compress(idx(np.arange(3))), "has 4 train images, but 3 labels"),
    ],
    ids=["missing", "plain", "cut gzip", "empty", "cut values", "other shape", "too few labels"],
)
def test_bad_data_is_named(examples, tmp_path, name, content, message):
    from fashion_mnist import load

    write_part(tmp_path, "train", 4)
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        load(tmp_path, "train")
