"""Push some of what `write.py` saved to a Hub on loopback, and run `visit.py` in each of the given environments.

Usage: python -m scripts.visitors.host FOLDER PYTHON... [--only WORD...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.hub import running_hub

PUSHED = ("tokenizers/mana", "models/extended-smollm2", "dsir/fitted", "datasets/chats", "datasets/typed")


def main(folder, pythons, words):
    repositories = {name: "visitors/" + name.replace("/", "-") for name in PUSHED}
    with running_hub() as hub, tempfile.TemporaryDirectory() as scratch:
        os.environ.update(hub.environment(Path(scratch, "owner")), HF_HUB_DISABLE_PROGRESS_BARS="1")
        import hf_dataprep as hd  # only now, since the Hub's client reads its address when it is imported

        for name, repository in repositories.items():
            hd.push(folder / name, repository, public=True)

        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        statuses = []
        for number, python in enumerate(pythons):
            hub.renew_quota()
            environment = inherited | hub.environment(Path(scratch, f"visitor-{number}"))
            environment["VISITORS_REPOSITORIES"] = json.dumps(repositories)
            command = [python, Path(__file__).with_name("visit.py"), folder, *words]
            statuses.append(subprocess.run(command, env=environment, cwd=scratch).returncode)
    sys.exit(any(statuses))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("pythons", nargs="+", type=os.path.abspath)
    parser.add_argument("--only", nargs="+", default=[], help="run the checks whose names hold one of these words")
    arguments = parser.parse_args()
    main(arguments.folder.resolve(), arguments.pythons, arguments.only)
