"""Tables that could be read in two ways give the right values, or a message."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from epl.builder import Model
from jobs.tagger import errors, finish
from support import tools


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """`predict` reads only x, and repeats it. `evaluate` reads y too."""
    folder = tmp_path_factory.mktemp("line")
    model = Model()
    x, y = model.input("x", (2, 1)), model.input("y", (2, 1))
    model.output("loss", ((x @ model.random_parameter("w", (1, 1), deviation=1) - y) ** 2).reduce("mean"))
    model.output("seen", x + 0)
    model.optimizer("sgd", lr=0.01)
    model.save(folder)
    return tools.build(folder / "model.mlir", folder / "model")


def predict(line, text, *flags, status=0):
    Path("data").write_text(text)
    return finish([line, "predict", "--data", "data", "--output", "out", *flags], status)


def read(line, text, *flags):
    predict(line, text, *flags)
    return load_file("out")["seen"].ravel().tolist()


def refusal(line, text, *flags):
    [error] = errors(predict(line, text, *flags, status=1))
    return error


@pytest.mark.parametrize(
    "text",
    [
        'text\tx\n"It begins\t1\nplain\t2\nand ends"\t3\n',
        'x\ttext\ty\r\n1\t"It begins\t1\r\n\r\n2\tplain\t2\r\n3\ta 27"\t3\r\n',
        'x,text\n1,"\n2,b\n3,"\n',
    ],
)
def test_stray_quotes_swallow_no_rows(line, text):
    assert "row 0 (line 2): quotes make one row of 3 lines" in refusal(line, text)
    assert read(line, text, "--quotes", "text") == [1, 2, 3]
    assert len(read(line, text, "--quotes", "enclose")) == 1


def test_a_quoted_cell_may_have_several_lines(line):
    assert read(line, 'x,text\n1,"one\nand, two\n1990, three\nfour"\n2,five\n') == [1, 2]
    assert "pass --quotes text" in refusal(line, 'x\ttext\n1\t"open\n2\tb\n')
    assert "--quotes takes enclose or text" in refusal(line, "x\n1\n", "--quotes", "no")


@pytest.mark.parametrize(
    ("text", "doubtful", "mark", "values"),
    [
        ("x;y\n1.250;0,5\n980;1,5\n", "1.250", ",", [1250, 980]),
        ("x;y\n1.250;1\n" + "1;1\n" * 2000 + "1;0,5\n", "1.250", ",", [1250, *[1] * 2001]),
        ("x;y;z\n1,250;0.5;0,5\n", "1,250", ".", [1250]),
        ('x,y\n"1,250",1\n"12,50",1\n"12,500",1\n', "1,250", ",", [1.25, 12.5, 12.5]),
    ],
    ids=["another column", "far below", "both marks", "a typing error"],
)
def test_every_command_doubts_the_same_number(line, text, doubtful, mark, values):
    error = refusal(line, text)
    assert f"column 'x', row 0 (line 2): '{doubtful}' may have three decimals or be in the thousands" in error
    assert errors(finish([line, "evaluate", "--data", "data"], 1)) == [error]
    assert read(line, text, "--decimal-mark", mark) == values


@pytest.mark.parametrize(
    ("text", "flags", "values"),
    [
        ("x;y\n1,250;0,5\n", (), [1.25]),
        ("x,y\n1.250,2.125\n", (), [1.25]),
        ('x,tags\n1.250,"1,2"\n0.5,"3,4"\n', (), [1.25, 0.5]),
        ("x;y\n-1.234.567,5;1\n", ("--decimal-mark", ","), [-1234567.5]),
        ("Export of x and y\nx,y\n1,2\n", (), [1]),
        ("x, y\n\ny,x\n1,2\n", (), [2]),
        ("# x,y\n1,2\n", (), [1]),
        ("# made today\n# x y\n1.0e+00 2.0e+00\n", (), [1]),
        ("#,x\n1,2\n", (), [2]),
    ],
)
def test_marks_titles_and_comments(line, text, flags, values):
    assert read(line, text, *flags) == values


@pytest.mark.parametrize("text", ["x,y\n1,1\n,2\nNA,3\n", 'x\n1\n""\nnan\n'])
def test_missing_floats_are_nan_with_one_note(line, text):
    said = predict(line, text, "--data", "data")
    np.testing.assert_equal(load_file("out")["seen"].ravel(), [1, np.nan, np.nan] * 2)
    assert said.count("missing") == 1
    assert "'data': column 'x', row 1 (line 3): a missing value is read as NaN (and 3 more)" in said


def test_a_row_of_separators_is_named_only_in_mid_file(line):
    assert "line 3 has only separators, and is skipped\n" in predict(line, "x,y\n1,1\n,\n\n3,3\n,\n")
    assert load_file("out")["seen"].ravel().tolist() == [1, 3]
    assert "skipped" not in predict(line, "x,y\n,\n1,1\n\n3,3\n,\n")


def test_kept_columns_keep_every_digit(line):
    def table(*ids):
        return "id,x\n" + "".join(f"{each},1\n" for each in ids)

    for ids in ([2**64 - 5, 1234567890123456789], [-(2**63), 1], [0.1 + 0.2, 2.0**70], [f"{1 / 3:.18e}", 2**53]):
        predict(line, table(*ids), "--keep-columns", "id")
        assert load_file("out")["id"].tolist() == [float(each) if isinstance(each, str) else each for each in ids]
    for ids in ([2**64 + 1], [-1, 2**64 - 5], [2**53 + 1, 0.5], [2**53 + 1, ""], ["0.12345678901234567890123"]):
        assert "no type keeps every digit of" in refusal(line, table(*ids), "--keep-columns", "id")
    assert "'00123' is kept as a number, without the zeros" in predict(line, table("00123"), "--keep-columns", "id")


def test_foreign_files_are_named(line):
    with zipfile.ZipFile("book", "w") as book:
        book.writestr("[Content_Types].xml", "<x/>" * 50000)
        book.writestr("xl/workbook.xml", "<x/>")
    torch.save({"w": torch.ones(1, 1)}, "new")
    torch.save({"w": torch.ones(1, 1)}, "old", _use_new_zipfile_serialization=False)
    Path("data").write_text("x,y\n1,2\n")
    for name, kind in (("book", "an Excel workbook"), ("new", "a PyTorch file"), ("old", "a PyTorch file")):
        for flags in (("--data", name), ("--data", "data", "--weights", name)):
            assert f"error: '{name}' is {kind}" in finish([line, "evaluate", *flags], 1)
