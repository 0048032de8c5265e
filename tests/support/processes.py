"""Running the command, and scripts, as a user would."""

import json
import os
import shlex
import subprocess
import sys

from hf_dataprep.cli import app
from tests.support.tiers import only_in_full_suite


def run(arguments, cwd=None, environment=None):
    only_in_full_suite("it starts a process")
    environment = os.environ | (environment or {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=500)


def cli(*arguments, cwd=None, environment=None):
    return run(["-m", "hf_dataprep", *arguments], cwd, environment)


def command(line):
    """Run a command line in this process. Its errors are raised."""
    app(shlex.split(line) if isinstance(line, str) else list(map(str, line)), standalone_mode=False)


def python(code, cwd, without=(), environment=None):
    """Run `code` where the modules `without` cannot be imported, and return the JSON on its last line of output."""
    block = f"import json, sys; sys.modules.update(dict.fromkeys({list(without)!r}))\n"
    result = run(["-c", block + code], cwd, {"HF_MODULES_CACHE": str(cwd / "modules")} | (environment or {}))
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


def assert_clean_error(result, *fragments):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr, result.stderr
    for fragment in fragments:
        assert fragment in result.stderr
