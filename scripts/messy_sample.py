"""A small adaptation task from Python's own library: the general text is its docstrings, and the domain is its code."""

import ast
import json
import random
import sys
import sysconfig
from pathlib import Path

from sample import docstrings

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import hf_dataprep as hd
from tests.support.crawls import planted_crawl

JUNK_OF_EACH_KIND = 15

# No module gives code to two of the files.
_CRAWLED_MODULES = ("argparse", "bdb", "configparser", "difflib", "mailbox", "optparse", "pdb", "pickle", "tarfile")
_TARGET_MODULES = ("ftplib", "imaplib", "inspect", "ipaddress", "smtplib", "socketserver", "threading", "trace")
_HELD_OUT_MODULES = ("calendar", "gzip", "poplib", "shlex", "wave")


def functions(modules):
    """The code of each function that is neither tiny nor long, without its docstring."""
    library = Path(sysconfig.get_path("stdlib"))
    for module in modules:
        for node in ast.walk(ast.parse((library / f"{module}.py").read_bytes())):
            if isinstance(node, ast.FunctionDef):
                if ast.get_docstring(node) and len(node.body) > 1:
                    del node.body[0]
                code = ast.unparse(node)
                if 20 <= len(code.split()) <= 300:
                    yield code


def write_messy_sample(folder):
    """english.jsonl, crawl.jsonl (prose, code, junk and copies), target.jsonl, held-out.jsonl and control.jsonl."""
    prose = list(dict.fromkeys(row["text"] for row in docstrings()))
    random.Random(0).shuffle(prose)
    tenth = len(prose) // 10
    code = list(functions(_CRAWLED_MODULES))
    texts = {
        "control": prose[:tenth],
        "english": prose[4 * tenth :],
        "target": functions(_TARGET_MODULES),
        "held-out": functions(_HELD_OUT_MODULES),
    }
    files = {name: [{"text": text} for text in some] for name, some in texts.items()}
    files["english"] = hd.dedup(files["english"], against=files["control"]).dataset  # docstrings copy one another
    files["crawl"] = planted_crawl([*prose[tenth : 4 * tenth], *code], code, JUNK_OF_EACH_KIND)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
