"""Run docs/tutorial.md on the shared corpora, pushing to a loopback Hub. Usage: python scripts/run_tutorial.py"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks.measuring import read_rows, write_rows  # noqa: E402

from tests.support.hub import running_hub  # noqa: E402
from tests.support.tokenizers import from_hub  # noqa: E402
from tests.test_docs import PAGES, as_script  # noqa: E402


def news(name):
    return [row for row in read_rows(name) if row["id"].startswith("farsnews")]


with tempfile.TemporaryDirectory() as folder, running_hub() as hub:
    target = news("persian/train.jsonl.zst")[:200]
    taken, names = {row["id"] for row in target}, ("mixed/corpus", "multilingual/corpus", "persian/train")
    corpus = [row for name in names for row in read_rows(f"{name}.jsonl.zst") if row["id"] not in taken]
    for name, rows in [("corpus", corpus), ("target", target), ("held-out", news("persian/test.jsonl.zst"))]:
        write_rows(Path(folder, f"{name}.jsonl"), rows)
    environment = os.environ | hub.environment(folder) | {"CLONE": str(ROOT)}
    environment["MODEL"] = from_hub("HuggingFaceTB/SmolLM2-135M-Instruct", weights=True)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-c", as_script(PAGES["tutorial.md"])], cwd=folder, env=environment, check=True)
