"""One small table in each format."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from safetensors.numpy import save_file
from tensorboard.summary.writer.record_writer import RecordWriter


def table(rows):
    return {"x": np.arange(rows * 6, dtype="f4").reshape(rows, 2, 3) / 4 - 2, "label": np.arange(rows) % 7 - 1}


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def example(**features):
    """A tf.train.Example, encoded without Protobuf."""
    entries = b""
    for name, values in features.items():
        if isinstance(values, bytes):
            feature = _field(1, _field(1, values))
        elif (flat := np.ravel(values)).dtype.kind == "f":
            feature = _field(2, _field(1, struct.pack(f"<{flat.size}f", *flat)))
        else:
            feature = _field(3, _field(1, b"".join(map(_varint, flat.tolist()))))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    return _field(1, entries)


def write_records(path, payloads):
    with open(path, "wb") as file:
        writer = RecordWriter(file)
        for payload in payloads:
            writer.write(payload)


def write_all(folder, rows):
    """Returns the files' paths."""
    columns = table(rows)
    pairs = list(zip(columns["x"], columns["label"], strict=True))
    save_file(columns, folder / "data.safetensors")
    np.savez(folder / "plain.npz", note=np.array(["a"], dtype=object), **columns)
    np.savez_compressed(
        folder / "packed.npz", x=np.asfortranarray(columns["x"], ">f8"), label=np.int32(columns["label"])
    )
    records = [("name", *pair) for pair in pairs]
    np.save(
        folder / "records.npy",
        np.array(records, np.dtype([("name", "U5"), ("x", "f2", (2, 3)), ("label", "i1")], True)),
    )
    write_records(folder / "data.tfrecord", [example(x=x, note=b"text", label=label) for x, label in pairs])
    (folder / "data.csv").write_text("label,x\n" + "".join(f'{label},"{x.tolist()}"\n' for x, label in pairs))
    lines = [f"{chr(2).join(map(str, x.flat))}\x01{label}\n" for x, label in pairs]
    (folder / "control.tsv").write_text("x\x01label\n" + "".join(lines))
    names = ("data.safetensors", "plain.npz", "packed.npz", "records.npy", "data.tfrecord", "data.csv", "control.tsv")
    (folder / "data.tfrecord.gz").write_bytes(gzip.compress((folder / "data.tfrecord").read_bytes()))
    objects = [json.dumps({"x": x.tolist(), "note": None, "label": int(label)}) for x, label in pairs]
    (folder / "data.jsonl").write_text("\n".join(objects))
    return [Path(folder, name) for name in (*names, "data.tfrecord.gz", "data.jsonl")]


def write_arrow(folder, rows):
    """As tensors, as lists of lists, and with labels as a dictionary. Returns the files' paths."""
    x, label = table(rows).values()
    tensors = pyarrow.table({"x": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(x), "label": label})
    labels = pyarrow.DictionaryArray.from_arrays(label + 1, np.arange(-1, 6))
    lists = pyarrow.table({"label": labels, "note": ["a"] * rows, "x": x.tolist()})
    pyarrow.parquet.write_table(tensors, folder / "data.parquet", row_group_size=70)
    options = pyarrow.ipc.IpcWriteOptions(compression="lz4")
    with pyarrow.ipc.new_file(folder / "data.feather", lists.schema, options=options) as writer:
        writer.write_table(lists, max_chunksize=70)
    return [folder / "data.parquet", folder / "data.feather"]
