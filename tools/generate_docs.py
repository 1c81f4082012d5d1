"""Refreshes the generated parts of the docs: `tools/dev run python tools/generate_docs.py`.

A part lies between `<!-- generated: NAME -->` and `<!-- end -->`. With --check, a stale page is an error instead.
"""

import argparse
import ast
import json
import re
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Record = dict[str, Any]


@cache
def definitions(file: str) -> Any:
    tool = shutil.which("llvm-tblgen") or sys.exit("error: llvm-tblgen is missing; use tools/dev run")
    folders = [f"-I{ROOT / 'dialects'}", f"-I{Path(tool).parents[1] / 'include'}"]
    return json.loads(subprocess.check_output([tool, "--dump-json", *folders, ROOT / "dialects" / file]))


def records(file: str, superclass: str) -> list[Record]:
    """The TableGen definitions of a class, in the order of their files."""
    every = definitions(file)

    def place(record: Record) -> tuple[str, int]:
        name, line = record["!locs"][0].split(":")
        return name, int(line)

    return sorted((every[name] for name in every["!instanceof"][superclass]), key=place)


def description(record: Record) -> str:
    return textwrap.dedent(record["description"]).strip()


def syntax(op: Record, every: Record) -> str:
    """What comes between an operation's name and its types or region."""
    text = op["assemblyFormat"].removeprefix("attr-dict").split("attr-dict")[0]
    text = re.sub(r"custom<\w+>\((\$\w+)\)", r"\1", re.sub(r"type\(\$\w+\)", "types", text))
    text = re.sub(r"oilist\((.*?)\)", lambda match: "(" + match[1].replace(" | ", ")? (") + ")?", text, flags=re.DOTALL)
    for attribute, name in op["arguments"]["args"]:
        if attribute["def"] == "UnitAttr":
            text = text.replace(f" ${name}^", "")
        own = every[attribute["def"]]
        if cases := (every[own["baseAttr"]["def"]] if own.get("baseAttr") else own).get("enumerants"):
            text = text.replace(f"${name}", "/".join(every[case["def"]]["str"] for case in cases))
    text = re.sub(r"(?<!`)\(((?:`.`|[^()])*)\)\?", r"{\1}", text)
    text = " ".join(re.sub(r"[`^]", "", text).split()).replace(" }", "}")
    return re.sub(r"(?<=[(\[]) | (?=[,)\]])", "", text)


def operations(file: str, dialect: str) -> str:
    """A table of the operations, and then what more there is to say of each."""
    ops = [op for op in records(file, "Op") if op["opDialect"]["def"].lower() == f"{dialect}_dialect"]
    rows = [
        f"| `{dialect}.{op['opName']} {syntax(op, definitions(file))}` | {op['summary']} |".replace(" ` |", "` |")
        for op in ops
    ]
    notes = [f"**`{dialect}.{op['opName']}`.** {description(op)}" for op in ops if description(op)]
    return "\n\n".join(["\n".join(["| operation | meaning |", "| --- | --- |", *rows]), *notes])


def attributes() -> str:
    return "\n\n".join(
        f"**`#epl.{each['mnemonic']}`.** {each['summary']}:\n\n{description(each)}"
        for each in records("EPL/EPLBase.td", "EPL_Attr")
    )


def passes() -> str:
    rows = [
        f"| `--{each['argument']}` | {each['summary']}. {' '.join(description(each).split())}".rstrip() + " |"
        for file in ("Passes.td", "CodegenPasses.td")
        for each in records(file, "EPL_Pass")
    ]
    return "\n".join(["| pass | what it does |", "| --- | --- |", *rows])


def config_keys() -> str:
    kinds = {"Count": ["1 or more"], "Integer": ["0 or more"], "Number": ["a positive number"], "Text": ["text"]}
    kinds |= {"Flag": ["`true`", "`false`"], "Choice": [], "List": ["numbers, with commas"]}
    marks = {"Honoured": "yes", "Noticed": "warning"}
    entry = r'\{"([\w.]+)",\s*(\w+),\s*"([^"]*)",\s*\{([^}]*)\},\s*(\w+),\s*((?:"[^"]*"\s*)+)\}'

    def quoted(word: str) -> str:
        return f"`{word}`" if word else '`""`'

    rows = ["| key | values | default | supported | meaning |", "| --- | --- | --- | --- | --- |"]
    source = (ROOT / "lib" / "Support" / "ConfigKeys.cpp").read_text()
    for name, kind, default, choices, support, meaning in re.findall(entry, source):
        values = ", ".join(kinds[kind] + [quoted(word) for word in ast.literal_eval(f"[{choices}]")])
        shown = quoted(default) if default or kind == "Choice" else "none"
        rows.append(f"| `{name}` | {values} | {shown} | {marks[support]} | {ast.literal_eval(f'({meaning})')} |")
    return "\n".join(rows)


PARTS: dict[str, Callable[[], str]] = {
    "example": lambda: f"```mlir\n{(ROOT / 'examples' / 'mlp.mlir').read_text()}```",
    "nn": lambda: operations("NN/NNOps.td", "nn"),
    "epl": lambda: operations("EPL/EPLOps.td", "epl"),
    "fused": lambda: operations("Fused/FusedOps.td", "fused"),
    "exec": lambda: operations("Exec/ExecOps.td", "exec"),
    "attributes": attributes,
    "passes": passes,
    "config keys": config_keys,
}


def refreshed(text: str) -> str:
    part = re.compile(r"(<!-- generated: ([\w ]+) -->).*?(<!-- end -->)", re.DOTALL)
    return part.sub(lambda match: f"{match[1]}\n\n{PARTS[match[2]]()}\n\n{match[3]}", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a page is stale")
    parser.add_argument("pages", nargs="*", type=Path, default=sorted((ROOT / "docs").glob("*.md")))
    options = parser.parse_args()
    for page in options.pages:
        old = page.read_text()
        if (new := refreshed(old)) == old:
            continue
        if options.check:
            sys.exit(f"error: {page} is stale; run tools/dev run python tools/generate_docs.py")
        page.write_text(new)


if __name__ == "__main__":
    main()
