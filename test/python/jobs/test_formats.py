"""Data files as other programs and people write them, read back through a model that repeats its input."""

import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from jobs import samples
from jobs.tagger import BATCH, Project, errors, finish

ONE = "devices=1"
CELL = "1 2 3 4 5 6"


class Echo(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, x, label):
        return {"loss": (x * self.weight).mean() + label.float().mean(), "x": x * self.weight, "label": label + 0}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    data = {name: torch.from_numpy(column) for name, column in samples.table(BATCH).items()}
    return Project(tmp_path_factory.mktemp("echo"), Echo, data)


def read(echo, *words, layout=ONE):
    echo.run(layout, "predict", "--output", "out", "--data", *words)
    return load_file("out")


def refusal(echo, *words):
    [error] = errors(echo.run(ONE, "predict", "--output", "out", "--data", *words, status=1))
    assert not Path("out").exists()
    return error


def test_all_formats_as_one_table(echo, tmp_path):
    # More rows than an index holds in memory.
    paths = samples.write_all(tmp_path, 300) + samples.write_arrow(tmp_path, 300)
    got = read(echo, *paths, layout="devices=3")
    for name, column in samples.table(300).items():
        np.testing.assert_array_equal(got[name], np.concatenate([column] * len(paths)))


def test_a_file_for_each_column(echo):
    columns = samples.table(9)
    for part, rows in enumerate([slice(0, 2), slice(2, 9)]):
        np.save(f"train_X-{part}.npy", columns["x"][rows])
        np.save(f"label{part}.npy", columns["label"][rows, None].astype("f8"))
    np.save("other.npy", np.zeros(3))
    np.testing.assert_equal(read(echo, "*.npy"), columns)
    Path("out").unlink()
    assert "comes with no file for the column 'label'" in refusal(echo, "train*")
    assert "no file matches 'test*'" in refusal(echo, "test*")
    shutil.copy("label0.npy", "x_label.npy")
    assert "could be the column 'label' or 'x'" in refusal(echo, "x_label.npy")


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (f'\ufeff"Label";X;Note\r\n\r\n3;{CELL};"a;""b""\r\nc"\r\n;;\r\n', ()),
        (f"My table, 2 columns\n\n x , label ,\r{CELL}, +3.0,\r", ()),
        ('note\tx\tlabel\n"Hi" he said, 5" tall\t1,2,3,4,5,6\t3', ()),
        ('x,label\n"[[1. 2. 3.]\n [4. 5. 6e0]]",[3]\n', ()),
        ("label|x\n3,0|1,0;2;3;4;5;6\n", ()),
        ("3\x011:2:3:4:5:6\n", ("--column-names", "label,x")),
        ("3\x011a2a3a4a5a6\n", ("--column-names", "label", "x", "--delimiter", "\\x01", "--list-separator", "a")),
        (f"label;x\n3,000;{CELL}\n", ("--decimal-mark", ",")),
    ],
)
def test_ordinary_text(echo, text, flags):
    Path("data").write_bytes(text.encode())
    got = read(echo, "data", *flags)
    assert (got["x"].ravel().tolist(), got["label"].tolist()) == ([1, 2, 3, 4, 5, 6], [3])


def test_kept_columns_of_text(echo):
    Path("data").write_text(f"id,cost,x,label\n9007199254740993,1,{CELL},true\n2,2.5,{CELL},FALSE\n")
    got = read(echo, "data", "--keep-columns", "id", "cost")
    assert [got[name].tolist() for name in ("id", "cost", "label")] == [[9007199254740993, 2], [1, 2.5], [1, 0]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (f"1.5;{CELL}", "column 'label', row 1 (line 4): the value 1.5 does not fit the model's type i64"),
        (f"1,000;{CELL}", "column 'label', row 1 (line 4): '1,000' is not a number; if its comma is the decimal mark"),
        (f";{CELL}", "column 'label', row 1 (line 4): a value is missing"),
        ("1;1 2 3 4 5 nan", "column 'x', row 1 (line 4): 'nan' is not a number"),
        ("1;1 2 3 4 5 1e39", "the value 1e39 does not fit the model's type f32"),
        ("1;1 2 3", "column 'x', row 1 (line 4): it has 3 values, but must have 6"),
        ("1", "row 1 (line 4): it has 1 cell, but there are 2 columns"),
        (f"1;{CELL};7", "row 1 (line 4): it has 3 cells"),
        (f'1;"{CELL}\n2;{CELL}', "row 1 (line 4): a quote is never closed"),
        pytest.param("1;" + "1" * 2**24, "longer than the limit of 16777216 bytes", id="long"),
    ],
)
def test_ambiguous_text_names_its_place(echo, rows, message):
    Path("data.csv").write_text(f"label;x\r\n0;{CELL}\r\n\r\n{rows}\n")
    error = refusal(echo, "data.csv")
    assert error.startswith("error: 'data.csv': ")
    assert message in error


def test_unreadable_files_say_why(echo, tmp_path):
    whole = {path.name: path.read_bytes() for path in samples.write_all(tmp_path, 30)}
    huge = struct.pack("<Q", 2**40)

    def flipped(name, at):
        return whole[name][:at] + bytes([whole[name][at] ^ 4]) + whole[name][at + 1 :]

    for content, message in [
        (f"x,X,Label,LABEL\n{CELL},1,1,1\n".encode(), "has the column 'label' twice, as its columns 3 and 4"),
        (b"1,2\n", "has no column 'x'; it has '1', '2'; for a file without a header, pass --column-names"),
        (b"\r\n", "has no header: it is empty"),
        (b"a" * 2**21, "has a header beyond the limit of 1048576 bytes"),
        ("x,label".encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(whole["data.csv"]), "unpack it with gunzip"),
        (whole["data.tfrecord"][:-1], "row 29: the file is truncated"),
        (flipped("data.tfrecord", -9), "row 29: its checksum is wrong"),
        (huge + struct.pack("<I", masked_crc32c(huge)) + bytes(9), "and the limit is 268435456"),
        (whole["records.npy"][:-1], "it is truncated"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{}", "and the limit is 1048576"),
        (whole["plain.npz"][:-30], "it is truncated, or no ZIP archive"),
        (flipped("packed.npz", 150), "'x.npy' is damaged"),
    ]:
        Path("file").write_bytes(content)
        assert message in refusal(echo, "file")
    for payload, message in [
        (b"\xff", "row 0: it is not a tf.train.Example"),
        (samples.example(x=[1.0] * 6), "row 0: it has no column 'label'; it has 'x'"),
        (samples.example(x=[1.0], label=1), "column 'x', row 0: it has 1 value, but must have 6"),
    ]:
        samples.write_records("file", [payload])
        assert message in refusal(echo, "file")
    np.save("x.npy", np.array([None]))
    assert "Python objects" in refusal(echo, "x.npy")


def test_short_rows_are_padded_only_on_request(echo):
    Path("a.jsonl").write_text('\ufeff{"x": [[1, NaN, 3]], "label": true}\r\n\r\n')
    Path("a.csv").write_text("x,label\n4 5 6,2\n")
    assert "to fill short rows, pass --pad INPUT=VALUE" in refusal(echo, "a.jsonl")
    got = read(echo, "a.jsonl", "a.csv", "--pad", "x=-1")
    np.testing.assert_equal(got["x"], [[[1, np.nan, 3], [-1] * 3], [[4, 5, 6], [-1] * 3]])
    assert got["label"].tolist() == [1, 2]


def test_bytes_of_a_record_are_pixels(echo):
    samples.write_records("file", [samples.example(x=bytes([0, 1, 2, 3, 4, 255]), label=1.0)])
    assert read(echo, "file")["x"].ravel().tolist() == [0, 1, 2, 3, 4, 255]


def test_the_readers_survive_a_fuzzer(tmp_path):
    samples.write_all(tmp_path, 3)
    Path("payload").write_bytes(b"\0" + samples.example(x=[1.0] * 6, label=1))
    np.save("array.npy", np.asfortranarray(samples.table(2)["x"]))
    fuzzer = Path(shutil.which("epl-opt")).parents[1] / "test/unit/fuzz/epl-fuzz-readers"
    said = finish([fuzzer, "-seed=1", "-runs=2000", "-max_len=1500", "-malloc_limit_mb=64", tmp_path])
    assert "Done 2000 runs" in said
