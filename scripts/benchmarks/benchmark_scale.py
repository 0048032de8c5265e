"""Growth, interruptions and Ray. Usage: python scripts/benchmarks/benchmark_scale.py [growth|interruptions|on_ray]"""

import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from measuring import DATA, enciphered_copies, in_new_process, read_rows, run_named, seconds, show, write_rows

import hf_dataprep as hd
from tests.support.files import folder_bytes
from tests.support.services import ADDRESS, Services, ray_cluster, why_no_namespace

SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
COMMANDS = {
    "select": f"select {{}}/text.jsonl --target {DATA}/mixed/targets/legal.jsonl.zst --fraction 0.05",
    "train-tokenizer": "train-tokenizer {}/text.jsonl",
    "tokenize": f"tokenize {{}}/text.jsonl --tokenizer {WORK}/mana",
    "pack": f"pack {{}}/chats.jsonl --tokenizer {WORK}/mana",
}
RUN = "from hf_dataprep.cli import app; app({!r}.split(), standalone_mode=False)\n"


@cache
def inputs(copies):
    """A folder with that many enciphered copies of the mixed corpus, as text and as chats; 0 gives a few rows."""
    (folder := WORK / str(copies)).mkdir()
    rows = read_rows("mixed/corpus.jsonl.zst")[: None if copies else 1000]
    write_rows(folder / "text.jsonl", enciphered_copies(rows, copies or 1))
    chats = (
        {"prompt": row["text"][:200], "completion": row["text"][200:]} for row in enciphered_copies(rows, copies or 1)
    )
    write_rows(folder / "chats.jsonl", chats)
    if not (WORK / "mana").exists():
        controls = ["<s>", "</s>", "[INST]", "[/INST]"]
        hd.train_tokenizer(list(enciphered_copies(rows[:1000], 10)), special_tokens=controls).save(WORK / "mana")
    return folder


def command(name, copies, flags=""):
    """With an output and a work folder of its own, so that nothing is reused."""
    parent = tempfile.mkdtemp(dir=WORK, prefix="run")
    return f"{COMMANDS[name].format(inputs(copies))} --on-error skip --out {parent}/out {flags}"


def tidy():
    for folder in WORK.glob("run*"):
        shutil.rmtree(folder)


@cache
def locally(name, copies):
    run = in_new_process(RUN.format(command(name, copies)), RUN.format(command(name, 0)))
    tidy()
    return run


def growth():
    for name in COMMANDS:
        one, ten = locally(name, 1), locally(name, 10)
        times = f"{one['seconds']:.1f} s, {ten['seconds']:.1f} s: {ten['seconds'] / one['seconds']:.1f}×"
        show(f"`{name}` at 1× and 10×", f"{times}; {one['added']:.0f} and {ten['added']:.0f} MB added")


def interruptions():
    generator, same, finished = random.Random(0), 0, 0
    with Services() as services:
        for name in COMMANDS:
            services.succeed("-m", "hf_dataprep", *command(name, 0).split())  # or its duration would hold compiling
            whole = command(name, 1).split()
            duration = seconds(lambda whole=whole: services.succeed("-m", "hf_dataprep", *whole))
            expected = folder_bytes(whole[-1])
            for _ in range(5):
                process = services.python("-m", "hf_dataprep", *(words := command(name, 1).split()))
                time.sleep(generator.uniform(0.05, 0.95) * duration)
                process.kill(), process.communicate()
                if Path(words[-1]).exists():
                    finished += 1
                else:
                    services.succeed("-m", "hf_dataprep", *words)
                same += folder_bytes(words[-1]) == expected
            tidy()
        show(
            "SIGKILL at 20 random moments, then a rerun",
            f"{same} gave the uninterrupted files; {finished} had finished",
        )
        waits = []
        for name in COMMANDS:
            words = command(name, 10).split()
            process = services.python(
                "-m", "hf_dataprep", *words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
            )
            time.sleep(3.5)
            process.send_signal(signal.SIGINT)
            waits.append(seconds(process.communicate))
        show("Ctrl-C", f"Stops within {max(waits):.1f} s")
    # A real full disk: a small tmpfs in a mount namespace, which is then enlarged.
    (disk := WORK / "disk").mkdir()
    job = f"{sys.executable} -m hf_dataprep {COMMANDS['tokenize'].format(inputs(1))} --out"
    script = f"mount -t tmpfs -o size=100m none {disk}; {job} {disk}/out; test -e {disk}/out && echo left a folder; "
    script += f"mount -o remount,size=1g {disk}; {job} {disk}/out; {job} {WORK}/plain; "
    script += f"diff -r {disk}/out {WORK}/plain && echo same"
    run = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)
    is_right = "No space left" in run.stderr and "left a folder" not in run.stdout and run.stdout.endswith("same\n")
    figure = "An error and no folder, then the uninterrupted files" if is_right else f"Failed: {run.stderr[-200:]!r}"
    show("A full disk, then a rerun with room", figure)


def on_ray():
    if reason := why_no_namespace():
        return show("Ray", f"Not run: {reason}")
    flags = f"--engine ray --ray-address {ADDRESS}"
    baseline = {name: locally(name, 10)["seconds"] for name in COMMANDS}
    with ray_cluster() as cluster:
        for name in COMMANDS:
            steps = [
                f"start = time.time()\n{RUN.format(command(name, copies, flags))}times.append(time.time() - start)\n"
                for copies in (1, 10)
            ]
            output = cluster.succeed("-c", "import time; times = []\n" + "".join(steps) + "print(times)")
            start_up, ray = json.loads(output.splitlines()[-1])
            figure = f"{ray:.1f} s: {baseline[name] / ray:.2f}× the local throughput; start-up {start_up:.0f} s"
            show(f"`{name}` at 10× on Ray", figure)
            tidy()
    return None


if __name__ == "__main__":
    run_named(growth, interruptions, on_ray)
