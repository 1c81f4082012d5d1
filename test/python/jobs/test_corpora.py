"""Text as it is stored for language models: Parquet, Arrow, JSON Lines, TFRecord and flat tokens."""

import gzip
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
import transformers

from jobs import samples
from jobs.tagger import BATCH, Project, errors, finish
from support import tools

LENGTH, VOCABULARY, LAYOUT = 12, 300, "devices=2"


def make_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, initializer_range=0.5, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-100)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "labels": ids}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("corpora"), make_model, collate([[1] * LENGTH] * BATCH))


@pytest.fixture(scope="module")
def rows():
    generator = np.random.default_rng(0)
    return [generator.integers(VOCABULARY, size=generator.integers(2, LENGTH + 1)).tolist() for _ in range(53)]


def loss_of(project, *words):
    project.run(LAYOUT, "evaluate", "--log", "log", "--column", "labels=input_ids", "--data", *words)
    return tools.read_log("log", "evaluate")[-1]["loss"]


def refusal(project, *words):
    [error] = errors(project.run(LAYOUT, "train", "--data", *words, status=1))
    return error


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_corpus(rows):
    """Returns the files' names."""
    records = [{"text": "a\nb", "input_ids": row, "meta": {"input_ids": "x"}} for row in rows]
    table = pyarrow.Table.from_pylist(records)
    pyarrow.parquet.write_table(table, "a.parquet", row_group_size=7, compression="zstd")
    with pyarrow.ipc.new_stream("a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=10)
    Path("a.jsonl.gz").write_bytes(gzip.compress(Path(write_lines("a.jsonl", records)).read_bytes()))
    samples.write_records("a.tfrecord", [samples.example(input_ids=row) for row in rows])
    for ending, library in (("gz", gzip), ("z", zlib)):
        Path(f"a.tfrecord.{ending}").write_bytes(library.compress(Path("a.tfrecord").read_bytes()))
    return sorted(Path().glob("a.*"))


def test_rows_of_any_length_give_the_loss_of_a_padding_collator(project, rows):
    expected = project.model(**collate(rows)).loss.item()
    for path in write_corpus(rows):
        assert loss_of(project, path) == pytest.approx(expected, rel=1e-5), path


def test_shuffled_training_is_the_same_from_any_format(project, rows):
    def losses(*words):
        project.run(LAYOUT, "train", "--epochs", 2, "--log", "log", "--column", "labels=input_ids", "--data", *words)
        return [record["loss"] for record in tools.read_log("log", "step")][-4:]

    write_corpus(rows)
    halves = [write_lines(f"{at}.jsonl", [{"input_ids": row} for row in rows[at : at + 30]]) for at in (0, 30)]
    assert losses("a.parquet") == losses("a.tfrecord.gz") == losses(*halves)


def test_flat_tokens_are_cut_into_rows(project):
    tokens = np.random.default_rng(1).integers(VOCABULARY, size=30 * LENGTH + 5)
    expected = project.model(**collate(tokens[:-5].reshape(30, LENGTH).tolist())).loss.item()
    for kind in ("uint16", "int64"):
        tokens.astype(kind).tofile("a.bin")
        assert loss_of(project, "a.bin", "--tokens", f"input_ids={kind}") == pytest.approx(expected, rel=1e-5)
    assert "--tokens input_ids=uint16" in refusal(project, "a.bin")
    assert "'--column labels=input_ids'" in refusal(project, "a.bin", "--tokens", "input_ids=int64")
    Path("a.bin").write_bytes(bytes(101))
    assert "no whole number of u16 tokens" in refusal(project, "a.bin", "--tokens", "input_ids=uint16")


def test_a_row_that_is_too_long_stops_the_run_before_its_first_step(project, rows):
    for path in write_corpus([*rows, [1] * (LENGTH + 1)]):
        error = refusal(project, path, "--column", "labels=input_ids", "--no-shuffle", "--steps", 1)
        assert "column 'input_ids', row 53" in error
        assert "it has 13 values, but the model takes at most 12" in error


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"input_ids": [1, 2], "labels": [1]}', "column 'labels', row 1: it has 1 value, but 'input_ids' has 2"),
        ('{"input_ids": [1, null], "labels": [1, 2]}', "row 1 (line 2): a value is missing"),
        ('{"input_ids": "Hello", "labels": [1]}', "it holds text, not numbers"),
        ('{"input_ids": [[1], [1, 2]], "labels": [1]}', "its inner lists differ in length"),
        ('{"input_ids": [1]}', "it has no column 'labels'"),
        ('{"input_ids": [1', "row 1 (line 2): it stops being JSON"),
        ("[1, 2]", "it is not a JSON object"),
    ],
)
def test_a_bad_line_is_named(project, line, message):
    Path("a.jsonl").write_text('{"input_ids": [1], "labels": [1]}\n' + line)
    assert message in refusal(project, "a.jsonl")


def test_bad_files_and_flags_say_why(project, rows):
    for path in write_corpus(rows):
        assert "no column 'labels'" in refusal(project, path)
        path.write_bytes(path.read_bytes()[:-11])
        assert f"'{path}'" in refusal(project, path, "--column", "labels=input_ids")
    for flags, message in [
        (["--column", "label=a"], "--column names 'label', but the model's inputs are"),
        (["--column", "labels"], "--column takes INPUT=NAME"),
        (["--column", "labels=a", "labels=b"], "names 'labels' twice"),
        (["--tokens", "labels=f32"], "--tokens takes an integer type"),
        (["--tokens", "labels=u8", "input_ids=u8"], "--tokens takes one input"),
        (["--pad", "labels=0.5"], "--pad takes a number of type i64"),
    ]:
        assert message in refusal(project, project.data, *flags)


def test_arrow_is_loaded_only_for_its_files(project, rows):
    def libraries(path):
        command = project.command("devices=1", "evaluate", "--data", path, "--column", "labels=input_ids")
        return finish(command, env=os.environ | {"LD_DEBUG": "files"})

    write_corpus(rows)
    assert "libarrow" in libraries("a.parquet")
    assert "libarrow" not in libraries("a.jsonl")
