"""Trains a convnet on two ranks for one epoch of Fashion-MNIST, and prints its test accuracy.

Fashion-MNIST is Zalando SE's data set of 70,000 labelled pictures of clothing, under the MIT licence.
"""

import argparse
import gzip
import math
import struct
import sys
import zlib
from pathlib import Path

import torch
from classifier import Examples, train_and_test
from torch import Tensor, nn

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
BATCH_SIZE = 96


def convnet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 5, padding="same"),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 5, padding="same"),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 1024),
        nn.ReLU(),
        nn.Dropout(0.4),
        nn.Linear(1024, 10),
    )


def read_idx(path: Path, *row: int) -> Tensor:
    """Reads a gzipped IDX file of bytes: a type code, the rank, the big-endian sizes, then the values."""
    if not path.exists():
        sys.exit(f"{path} is missing: install Debian's dataset-fashion-mnist, or name the data's folder with --data")
    header = struct.Struct(f">4s{1 + len(row)}I")
    try:
        content = gzip.decompress(path.read_bytes())
        kind, count, *sizes = header.unpack_from(content)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        sys.exit(f"cannot read {path}: {error}")
    values = bytearray(content[header.size :])
    if kind != bytes([0, 0, 8, 1 + len(row)]) or tuple(sizes) != row or not 0 < len(values) == count * math.prod(row):
        sys.exit(f"{path} is not a whole IDX file of {' x '.join(map(str, ['N', *row]))} bytes")
    return torch.frombuffer(values, dtype=torch.uint8).reshape(count, *row)


def load(folder: Path, part: str) -> Examples:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 28, 28)
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    if len(images) != len(labels):
        sys.exit(f"{folder} has {len(images)} {part} images, but {len(labels)} labels")
    return {"image": images.unsqueeze(1) / 255, "label": labels.long()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, metavar="FOLDER", help="the four .gz files")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the IR, the executable and the weights here")
    options = parser.parse_args()

    torch.manual_seed(0)
    train, test = load(options.data, "train"), load(options.data, "t10k")
    accuracy = train_and_test(convnet(), train, test, batch_size=BATCH_SIZE, epochs=1, rate=1e-3, keep=options.keep)
    print(f"Accuracy on {len(test['label'])} test images: {accuracy:.1%}")


if __name__ == "__main__":
    main()
