"""Running the command, and scripts, as a user would."""

import json
import os
import subprocess
import sys


def run(arguments, cwd=None, environment=None):
    environment = os.environ | (environment or {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=500)


def cli(*arguments, cwd=None, environment=None):
    return run(["-m", "hf_dataprep", *arguments], cwd, environment)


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
