"""Every `sh` and `python` block of the README and the docs is run, a page at a time, in a folder of sample data."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hf_dataprep as hd
from scripts.sample import write_sample
from tests.support.files import ROOT
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import from_hub

PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    only_in_full_suite("it starts processes")
    write_sample(folder := tmp_path_factory.mktemp("sample"))
    for name in ("legal.jsonl", "held-out.jsonl"):
        shutil.copyfile(folder / "target.jsonl", folder / name)
    hd.train_tokenizer(folder / "corpus.jsonl", 4096).save(folder / "mana")
    return folder


def as_script(page):
    """Python blocks that follow one another share a process. `make` is what runs these tests, so it is left out."""
    script = "set -e\n"
    for language, code in BLOCK.findall(page):
        if language == "python":
            script += f"python - <<'PYTHON'\n{code}PYTHON\n"
        elif not code.startswith("make "):
            script += code
    return script.replace("PYTHON\npython - <<'PYTHON'\n", "")


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if BLOCK.search(page)])
def test_code_blocks_run(name, sample, hub, tmp_path):
    ignored = shutil.ignore_patterns("mana") if re.search(r"--out mana\s", PAGES[name]) else None
    folder = shutil.copytree(sample, tmp_path / "work", ignore=ignored)
    environment = os.environ | hub.environment(tmp_path) | {"CLONE": str(ROOT), "STEPS": "1", "HELD_OUT": "1"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if name == "tutorial.md":
        environment["MODEL"] = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct", weights=True)
    result = subprocess.run(
        ["bash", "-c", as_script(PAGES[name])], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for name, page in PAGES.items():
        for link in re.findall(r"\]\((?!https://)([^)#]+)", page):
            assert (ROOT / ("" if name == "README.md" else "docs") / link).exists(), (name, link)
        assert name == "README.md" or f"(docs/{name})" in PAGES["README.md"]
