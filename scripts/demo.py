"""Select text about networking from the docstrings of Python's own library. Usage: python scripts/demo.py [FOLDER]"""

import ast
import json
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

TARGET_MODULES = ("ftplib", "poplib", "socketserver")


def docstrings():
    library = Path(sysconfig.get_path("stdlib"))
    packages = [
        file for name in ("asyncio", "email", "http", "logging", "urllib") for file in library.glob(f"{name}/*.py")
    ]
    for file in sorted([*library.glob("*.py"), *packages]):
        module = file.relative_to(library).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_bytes())):
            text = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node)
            if text and len(text.split()) >= 15:
                yield {"module": module, "text": text.encode(errors="replace").decode()}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rows = list(docstrings())
    for name, is_target in (("raw", False), ("target", True)):
        lines = (json.dumps(row) + "\n" for row in rows if (row["module"] in TARGET_MODULES) == is_target)
        (folder / f"{name}.jsonl").write_text("".join(lines))
    command = "select raw.jsonl --target target.jsonl --count 50 --out picked --save-model dsir --overwrite"
    print(f"The target is the docstrings of {', '.join(TARGET_MODULES)}.\n$ hf-dataprep {command}", flush=True)
    subprocess.run([sys.executable, "-m", "hf_dataprep", *command.split()], cwd=folder, check=True)
    modules = Counter(pq.read_table(folder / "picked" / "data")["module"].to_pylist())
    print("Most picks are from:", ", ".join(f"{name} ({count})" for name, count in modules.most_common(5)))
    print(f"See {folder / 'picked' / 'README.md'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
