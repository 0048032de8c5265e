"""Every `sh` and `python` block of the README and the docs is run, a page at a time, in a folder of sample data.

A block that opens with "```text output" directly after such a block holds what that one prints on standard output. The
sample comes from the installed Python, so figures are compared only where it is the one that the docs show.
A line of "..." stands for any lines.

The pages' Hub is on loopback. It serves tiny untrained models under the ids of SmolLM2-135M and SmolLM2-135M-Instruct.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import hf_dataprep as hd
from hf_dataprep.cli import app
from scripts.sample import write_sample
from scripts.stand_in import write_stand_ins
from tests.support.files import ROOT
from tests.support.tiers import only_in_full_suite

PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ANY_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"\n+```text output\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?( (bytes|[kM]B)\b)?")
UNSTABLE_NUMBER = re.compile(r"(?<=127.0.0.1:)\d+|^ *[\d,]+(?=  \S+$)")  # a port, or the size of a file in a listing
DOCUMENTED_SAMPLE = "b2093c718bb73fa8"  # of Python 3.11.7
SHOWN_COMMAND = re.compile(r"^(?:\$ )?hf-dataprep ([a-z][\w-]*)(.*)", re.MULTILINE)
END_OF_BLOCK = "=== the end of a block ==="
OTHER_NAMES = {  # by which the pages call the sample's files
    "general.jsonl": "held-out.jsonl",
    "crawl.jsonl": "corpus.jsonl",
    "my-chats.json": "chats.jsonl",
}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    only_in_full_suite("it starts processes")
    write_sample(folder := tmp_path_factory.mktemp("sample"))
    for name, original in OTHER_NAMES.items():
        shutil.copyfile(folder / original, folder / name)
    hd.train_tokenizer(folder / "corpus.jsonl", 4096).save(folder / "mana")
    return folder


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folders = write_stand_ins(tmp_path_factory.mktemp("models"))
    return {name: {file.name: file.read_bytes() for file in folder.iterdir()} for name, folder in folders.items()}


def is_the_documented(sample):
    content = b"".join((sample / f"{name}.jsonl").read_bytes() for name in ("corpus", "target", "held-out"))
    return hashlib.sha256(content).hexdigest().startswith(DOCUMENTED_SAMPLE)


def as_script(page, mark_ends=False):
    """Python blocks that follow one another share a process. `make` is what runs these tests, so it is left out."""
    script = "set -e\n"
    for language, code in BLOCK.findall(page):
        if language == "python":
            mark = f"print('{END_OF_BLOCK}')\n" if mark_ends else ""
            script += f"python - <<'PYTHON'\n{code}{mark}PYTHON\n"
            continue
        if not code.startswith("make "):
            script += code
        if mark_ends:
            script += f"echo '{END_OF_BLOCK}'\n"
    return script.replace("PYTHON\npython - <<'PYTHON'\n", "")


def stored_outputs(page):
    """One for each block that is run, or None if the page shows none."""
    matches = [OUTPUT.match(page, block.end()) for block in BLOCK.finditer(page)]
    return [match and match[1] for match in matches]


def masked_lines(text, masked):
    """Numbers set the width of columns, so spacing is masked too."""
    return [" ".join(masked.sub("#", line).split()) for line in text.splitlines() if line.strip()]


def shows(stored, printed, masked=NUMBER):
    lines = masked_lines(stored, masked)
    pattern = "".join(r"(.*\n)*" if line == "..." else re.escape(f"{line}\n") for line in lines)
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in masked_lines(printed, masked))) is not None


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if BLOCK.search(page)])
def test_code_blocks_run(name, sample, stand_ins, hub, tmp_path):
    for model, files in stand_ins.items():
        hub.add("model", model, files)
    ignored = shutil.ignore_patterns("mana") if re.search(r"--out mana\s", PAGES[name]) else None
    folder = shutil.copytree(sample, tmp_path / "work", ignore=ignored)
    environment = os.environ | hub.environment(tmp_path) | {"CLONE": str(ROOT)}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = as_script(PAGES[name], mark_ends=True)
    result = subprocess.run(["bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    *outputs, _ = result.stdout.split(f"{END_OF_BLOCK}\n")
    masked = UNSTABLE_NUMBER if is_the_documented(sample) else NUMBER
    differences = [
        f"{name} shows:\n{stored}\nThe block printed:\n{printed}"
        for stored, printed in zip(stored_outputs(PAGES[name]), outputs, strict=True)
        if stored is not None and not shows(stored, printed, masked)
    ]
    assert not differences, "\n".join(differences)


def test_stored_output_may_differ_only_in_numbers_and_at_dots():
    printed = "2,512 rows in, 251 out (1.2 MB)\n  2,261 left out: not selected\nWrote picked\n"
    assert shows("9 rows in, 1 out (700 bytes)\n  8 left out: not selected\nWrote picked\n", printed)
    assert shows("...\nWrote picked\n", printed)
    assert not shows("Wrote picked\n", printed)
    assert shows(printed, printed, UNSTABLE_NUMBER)
    assert not shows(printed.replace("251", "250"), printed, UNSTABLE_NUMBER)
    assert not shows("9 rows in, 1 kept (700 bytes)\n...\n", printed)


def test_every_block_that_is_marked_as_output_is_compared():
    for name, page in PAGES.items():
        compared = [stored for stored in stored_outputs(page) if stored is not None]
        assert page.count("\n```text output\n") == len(compared), name


def test_commands_that_are_only_shown_have_real_flags():
    """A plain `text` block is not run, because it needs a download or would slow the suite. Its flags must exist."""
    context = click.Context(app)
    shown = [found for page in PAGES.values() for found in SHOWN_COMMAND.findall(page.replace("\\\n", " "))]
    assert shown
    for name, arguments in shown:
        parameters = app.get_command(context, name).get_params(context)
        known = {flag for parameter in parameters for flag in [*parameter.opts, *parameter.secondary_opts]}
        assert set(re.findall(r"(?<= )--[\w-]+", arguments)) <= known, (name, arguments)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", ANY_BLOCK.sub("", page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for name, page in PAGES.items():
        path = ROOT / name if name == "README.md" else ROOT / "docs" / name
        for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", ANY_BLOCK.sub("", page)):
            target = path.parent / file if file else path
            assert target.exists(), (name, file)
            assert not anchor or anchor in anchors(target.read_text(encoding="utf-8")), (name, file, anchor)
        assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"]
