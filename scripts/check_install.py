"""Install the last commit in new environments outside the clone, and use it as users and visitors would.

Usage: python scripts/check_install.py [wheel] [lowest] [visitors] [lowest-tests]

wheel         With the newest dependencies and no extra, the README's example and every command run from a wheel.
              A git URL installs the same files, and runs the example too.
lowest        With each dependency at the start of its range, the example and every command run.
visitors      What we save gives the same values under older libraries, where our package is absent.
lowest-tests  The whole test suite, with the lowest dependencies. It is slow, so it runs only if it is named.

Run it from the development install, which has uv. As each release of torch is gigabytes, only the lowest checks take
another than that of constraints.txt. $TORCH names one version for every check. The example runs offline, with tiny
models in place of those that it names.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sample import write_sample
from stand_in import write_stand_ins

ROOT = Path(__file__).resolve().parents[1]
UV = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
VISITORS = {
    "transformers-4": ["transformers==4.57.*", "datasets==3.6.*", "torch"],
    "transformers-5": ["transformers==5.0.*", "datasets==4.5.*", "torch"],
}
CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMANDS = """
python -c 'import importlib.util, sys; sys.exit(importlib.util.find_spec("matplotlib") and "matplotlib is installed")'
hf-dataprep --help
hf-dataprep clean corpus.jsonl --like corpus.jsonl --out cleaned
echo '<h1>Tides</h1><p>The tide comes in twice a day.</p>' > page.html
hf-dataprep convert page.html chats.jsonl --out converted
hf-dataprep clean corpus.jsonl --language en --redact --drop-worst 0.1 --out redacted
hf-dataprep inspect cleaned --html cleaned.html
hf-dataprep split cleaned --out both
hf-dataprep dedup corpus.jsonl --out unique
hf-dataprep fit-dsir --target target.jsonl --out dsir
hf-dataprep select unique --model dsir --count 200 --out picked
hf-dataprep train-tokenizer corpus.jsonl --vocab-size 1024 --out mana
python -c '
import hf_dataprep as hd, transformers
tokenizer = hd.ManaTokenizer.from_pretrained("mana")
tokenizer.export("mana.tiktoken")
sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained("model")'
hf-dataprep extend-vocab mana --corpus picked --new-tokens 50 --resize-model model --out extended
hf-dataprep prune-vocab mana --corpus picked --vocab-size 800 --out pruned
hf-dataprep add-merges mana.tiktoken extra.tiktoken words.tsv --pattern persian --start_id 1024
hf-dataprep tokenize picked --tokenizer extended --out tokens
hf-dataprep pack chats.jsonl --tokenizer extended --max-length 1024 --out packs
hf-dataprep train packs --model extended --steps 2 --batch-size 2 --lora 2 --out trained
hf-dataprep evaluate extended trained --text target.jsonl --max-bytes 5000 --out scores
hf-dataprep meaning --size 100 --out meaning
hf-dataprep meaning-tree 5000 --map meaning
hf-dataprep push packs me/packs --dry-run
echo 'steps: {again: {command: tokenize, data: target.jsonl, tokenizer: mana}}' > recipe.yaml
hf-dataprep run recipe.yaml
"""


def run(*command, **options):
    """Its output is shown only if it fails, since checks run side by side."""
    command = list(map(str, command))
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)[:200]}\n{done.stdout[-8000:]}")
    return done.stdout


def pinned(name):
    return re.search(rf"^{name}==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]


def floors():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    return dict(re.match(r"([\w-]+).*?>=([\d.]+)", line).groups() for line in dependencies)


def readme_example(clone):
    """The README's code as one shell script, without the `make` commands, which are for a clone."""
    blocks = CODE_BLOCK.findall((clone / "README.md").read_text(encoding="utf-8"))
    scripts = [
        code if language == "sh" else f"python - <<'PYTHON'\n{code}PYTHON\n"
        for language, code in blocks
        if not code.startswith("make ")
    ]
    if not any(script.startswith("hf-dataprep ") for script in scripts):
        raise RuntimeError("README.md has no `sh` block of our commands.")
    return "".join(scripts)


class Environment:
    """uv links each package from its cache, so that a second copy of torch costs nothing."""

    def __init__(self, folder, versions=None):
        self.folder = folder
        self.python = folder / "bin" / "python"
        self._pins = folder / "pins.txt"
        run(UV, "venv", "--quiet", "--python", sys.executable, folder)
        versions = {"torch": pinned("torch")} | (versions or {})
        versions["torch"] = os.environ.get("TORCH") or versions["torch"]
        self._pins.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))

    def install(self, *arguments):
        links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
        run(UV, "pip", "install", "--quiet", "--python", self.python, "-c", self._pins, *links, *arguments)
        return self

    def package_files(self):
        [package] = self.folder.glob("lib/*/site-packages/hf_dataprep")
        files = (file for file in package.rglob("*") if file.is_file() and file.suffix != ".pyc")
        return {file.relative_to(package): file.read_bytes() for file in files}

    def run_script(self, script, inputs):
        """In a copy of `inputs`, with its own home folder, and the environment read-only, which for root is a mount."""
        work = Path(f"{self.folder}-work")
        work.mkdir(exist_ok=True)
        data = shutil.copytree(inputs, tempfile.mkdtemp(dir=work), dirs_exist_ok=True)
        is_root = os.geteuid() == 0
        protect = 'mount --bind -o ro "$0" "$0"' if is_root else 'find "$0" -type d -exec chmod a-w {} +'
        script = f'{protect}\nif touch "$0/probe" 2>/dev/null; then exit 1; fi\n{script}'
        shell = ["unshare", "-m", "sh"] if is_root else ["sh"]
        variables = {
            "PATH": f"{self.folder}/bin:{os.defpath}",
            "HOME": str(work / "home"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "PYTHONPYCACHEPREFIX": str(work / "bytecode"),  # which spares compiling the modules that nothing imports
        }
        try:
            run(*shell, "-exc", script, self.folder, cwd=data, env=variables)
        finally:
            run("find", self.folder, "-type", "d", "-exec", "chmod", "u+w", "{}", "+")


def check_wheel(work, wheel):
    from_wheel = Environment(work / "wheel").install(wheel)
    from_git = Environment(work / "git").install(f"hf_dataprep @ git+{(work / 'clone').as_uri()}")
    if from_git.package_files() != from_wheel.package_files():
        raise RuntimeError("The git URL and the wheel install different files.")
    for environment in (from_wheel, from_git):
        environment.run_script(readme_example(work / "clone"), work / "inputs")
    from_wheel.run_script(COMMANDS, work / "inputs")
    return "the README's example ran from the wheel and from the git URL, and every command from the wheel"


def check_lowest(work, wheel):
    environment = Environment(work / "lowest", floors()).install(wheel)
    for script in (readme_example(work / "clone"), COMMANDS):
        environment.run_script(script, work / "inputs")
    return "the README's example and every command ran"


def check_visitors(work, wheel):
    artifacts = work / "artifacts"
    run(sys.executable, "-m", "scripts.visitors.write", artifacts, cwd=ROOT)
    pythons = [Environment(work / name).install(*packages).python for name, packages in VISITORS.items()]
    output = run(sys.executable, "-m", "scripts.visitors.host", artifacts, *pythons, cwd=ROOT)

    transformers = f"transformers=={pinned('transformers')}"
    future = Environment(work / "tokenizers-1").install(transformers, "jinja2")
    future.install("--no-deps", "tokenizers==1.0.*")  # which transformers does not allow yet
    output += run(future.python, "-E", ROOT / "scripts/visitors/visit_with_tokenizers_1.py", artifacts)
    return "".join(f"\n  {line}" for line in output.splitlines() if re.search("^Not checked|checks passed$", line))


def check_lowest_tests(work, wheel):
    versions = floors() | {"trl": pinned("trl")}  # the tests list its chat templates, which each release adds to
    python = Environment(work / "lowest-tests", versions).install(f"{wheel}[dev]").python
    variables = {"HF_DATAPREP_TEST_DATA": str(ROOT.parent / "shared")} | os.environ
    output = run(python, "-m", "pytest", "-q", "-n", "2", "--dist", "loadgroup", cwd=work / "clone", env=variables)
    return output.splitlines()[-1]


CHECKS = {"visitors": check_visitors, "wheel": check_wheel, "lowest": check_lowest, "lowest-tests": check_lowest_tests}


def passes(name, work, wheel):
    start = time.monotonic()
    try:
        summary = CHECKS[name](work, wheel)
    except RuntimeError as error:
        print(f"{name} FAILED: {error}", flush=True)
        return False
    print(f"{name}, {time.monotonic() - start:.0f} s: {summary}", flush=True)
    return True


def main(names):
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run("git", "clone", "--quiet", ROOT, work / "clone")
        run(UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", work, work / "clone")
        [wheel] = work.glob("*.whl")
        (work / "inputs").mkdir()
        write_sample(work / "inputs")
        write_stand_ins(work / "inputs")
        with ThreadPoolExecutor(len(names)) as pool:
            outcomes = list(pool.map(lambda name: passes(name, work, wheel), names))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    if UV is None or not set(sys.argv[1:]) <= set(CHECKS):
        sys.exit(__doc__)
    main(list(dict.fromkeys(sys.argv[1:])) or ["visitors", "wheel", "lowest"])
