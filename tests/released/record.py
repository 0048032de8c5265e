"""Print the answers of whichever `hf_dataprep` is first on the path, as JSON with one case a line."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from tests.released import cases, inputs


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # A builder must not find the rows that other code has cached.
        os.environ["HF_DATASETS_CACHE"] = os.path.join(folder, "cache")
        inputs.write_files(Path(folder))
        lines = [f'"{name}": {json.dumps(cases.answer(name))}' for name in cases.CASES]
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
