"""Install the package in a new environment outside the clone, and run every command there.

Usage: python scripts/check_install.py [wheel] [git] [lowest]

`wheel` and `git` install the last commit with the newest dependencies. `lowest` pins each to the start of its range,
and also runs the tests. All take the torch of constraints.txt, as others are gigabytes, or the version in $TORCH.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from sample import write_sample

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = """
hf-dataprep --help
hf-dataprep fit-dsir --target target.jsonl --out dsir
hf-dataprep select corpus.jsonl --model dsir --count 200 --out picked
hf-dataprep train-tokenizer corpus.jsonl --vocab-size 1024 --out mana
hf-dataprep extend-vocab mana --corpus picked --new-tokens 50 --out extended
python -c 'import hf_dataprep as hd; hd.ManaTokenizer.from_pretrained("mana").export("mana.tiktoken")'
hf-dataprep add-merges mana.tiktoken extra.tiktoken words.tsv
hf-dataprep tokenize picked --tokenizer extended --out tokens
hf-dataprep pack chats.jsonl --tokenizer extended --max-length 1024 --out packs
hf-dataprep meaning --size 100 --out meaning
hf-dataprep meaning-tree 5000 --map meaning
hf-dataprep push packs me/packs --dry-run
echo 'steps: {again: {command: tokenize, data: target.jsonl, tokenizer: mana}}' > recipe.yaml
hf-dataprep run recipe.yaml
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def pins(lowest):
    torch = os.environ.get("TORCH") or re.search(r"torch==(\S+)", (ROOT / "constraints.txt").read_text())[1]
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = dict(re.match(r"([\w-]+).*?>=([\d.]+)", line).groups() for line in dependencies) if lowest else {}
    return "".join(f"{name}=={version}\n" for name, version in (floors | {"torch": torch}).items())


def run_commands(work):
    """With the environment read-only, which for root takes a mount, and with an empty home folder."""
    (folder := work / "data").mkdir()
    write_sample(folder)
    protect = 'mount --bind -o ro "$0" "$0"' if os.geteuid() == 0 else 'chmod -R a-w "$0"'
    script = f'{protect}\nif touch "$0/probe" 2>/dev/null; then exit 1; fi\n{COMMANDS}'
    environment = {"PATH": f"{work}/venv/bin:{os.defpath}", "HOME": str(work / "home"), "HF_HUB_OFFLINE": "1"}
    try:
        shell = [*["unshare", "-m"] * (os.geteuid() == 0), "sh", "-ec", script, work / "venv"]
        run(*shell, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    finally:
        run("chmod", "-R", "u+w", work / "venv")


def check(way, work):
    python, clone = work / "venv" / "bin" / "python", work / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    run(sys.executable, "-m", "venv", work / "venv")
    (work / "pins.txt").write_text(pins(way == "lowest"))
    install = [python, "-m", "pip", "install", "--quiet", "-c", work / "pins.txt"]
    if way == "lowest":  # pip searches for many minutes for test tools that fit these pins
        run(*install, "uv")
        links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
        install = [python, "-m", "uv", *install[2:], "--compile-bytecode", *links]
    if way == "git":
        run(*install, f"git+{ROOT.as_uri()}")
    else:
        run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", work, clone)
        run(*install, f"{next(work.glob('*.whl'))}{'[dev]' * (way == 'lowest')}")
    run_commands(work)
    if way == "lowest":
        data = {"HF_DATAPREP_TEST_DATA": str(ROOT.parent / "shared")}
        run(python, "-m", "pytest", "-q", "-n", "2", "--dist", "loadgroup", cwd=clone, env=data | os.environ)
    print(f"{way}: every command ran", flush=True)


if __name__ == "__main__":
    ways = ["wheel", "git", "lowest"]
    if not set(sys.argv[1:]) <= set(ways):
        sys.exit(__doc__)
    for way in sys.argv[1:] or ways:
        with tempfile.TemporaryDirectory() as scratch:
            check(way, Path(scratch))
