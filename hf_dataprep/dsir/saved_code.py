"""The code that is saved with a model: the modules of `model/`, joined into three files.

transformers warns of each file of remote code that it fetches, and its older releases follow only a file's own imports.
"""

import ast
import os
from pathlib import Path

# Each file's modules, in an order in which a module follows those that it imports.
FILES = {
    "configuration_dsir": ("errors", "settings", "splitters", "configuration_dsir"),
    "kernels_dsir": ("intrinsics", "sha256_x86", "sha256_lanes", "words_kernel", "ngrams_kernel"),
    "modeling_dsir": ("checksums", "words", "ngrams_plain", "features", "weights", "documents", "modeling_dsir"),
}
_HOMES = {module: file for file, modules in FILES.items() for module in modules}
_FOLDER = Path(__file__).with_name("model")


def write_dsir_code(folder: str | os.PathLike[str]) -> None:
    for file, modules in FILES.items():
        parts = [f"# ===== {module} =====\n\n{_source_within(file, module)}" for module in modules]
        heading = f'"""Part of a DSIR model. hf_dataprep joined it from its modules {", ".join(modules)}."""\n'
        Path(folder, f"{file}.py").write_text("\n\n".join([heading, *parts]), encoding="utf-8", newline="\n")


def _source_within(file: str, module: str) -> str:
    """Imports from the same file are dropped, and the others name the file that now holds their module."""
    source = (_FOLDER / f"{module}.py").read_text(encoding="utf-8")
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            home = _HOMES[str(node.module)]
            if home == file:
                _drop(lines, node)
            else:
                lines[node.lineno - 1] = lines[node.lineno - 1].replace(f"from .{node.module} ", f"from .{home} ")
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            _drop(lines, node)
    return "".join(lines)


def _drop(lines: list[str], node: ast.stmt) -> None:
    for number in range(node.lineno - 1, node.end_lineno or node.lineno):
        lines[number] = ""
