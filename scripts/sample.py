"""Sample data that every Python install has: the docstrings of its own library."""

import ast
import json
import sysconfig
from collections import Counter
from pathlib import Path

TARGET_MODULES = ("ftplib", "poplib", "socketserver")
_PACKAGES = ("asyncio", "email", "http", "logging", "urllib")
_HELD_OUT_PACKAGE = "unittest"
_DOCUMENTS = 30


def docstrings(folders=(".", *_PACKAGES)):
    library = Path(sysconfig.get_path("stdlib"))
    for file in sorted(file for folder in folders for file in (library / folder).glob("*.py")):
        module = file.relative_to(library).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_bytes())):
            text = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node)
            if text and len(text.split()) >= 15:
                yield {
                    "module": module,
                    "name": getattr(node, "name", module),
                    "text": text.encode(errors="replace").decode(),
                }


def chats(rows):
    return [{"prompt": f"What is {row['name']} in {row['module']}?", "completion": row["text"]} for row in rows]


def write_documents(rows, folder):
    """A Markdown file for each of the first modules."""
    folder.mkdir(exist_ok=True)
    for module in sorted({row["module"] for row in rows if not row["module"].startswith("_")})[:_DOCUMENTS]:
        sections = [f"## {row['name']}\n\n{row['text']}\n" for row in rows if row["module"] == module]
        (folder / f"{module}.md").write_text("\n".join(sections), encoding="utf-8")


def write_sample(folder):
    """corpus.jsonl, chats.jsonl and the folder my-docs, and target.jsonl (about networking) with its words.tsv.

    held-out.jsonl is from a package that is in none of those.
    """
    rows = list(docstrings())
    corpus, target = ([row for row in rows if (row["module"] in TARGET_MODULES) == wanted] for wanted in (False, True))
    tables = {"corpus": corpus, "target": target, "held-out": docstrings([_HELD_OUT_PACKAGE]), "chats": chats(corpus)}
    for name, part in tables.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    write_documents(corpus, folder / "my-docs")
    words = Counter(word for row in target for word in row["text"].split() if word.isalpha())
    (folder / "words.tsv").write_text("".join(f"{word}\t{count}\n" for word, count in words.most_common(200)))
