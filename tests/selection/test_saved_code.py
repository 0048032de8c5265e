"""The model's modules are joined into three files, where they share one namespace."""

import ast
import symtable
from collections import defaultdict
from pathlib import Path

import pytest

import hf_dataprep as hd
from hf_dataprep.selection import counts, model
from tests.support.files import corpus_rows, folder_bytes, target_rows
from tests.support.processes import python

SOURCES = {file.stem: file.read_text(encoding="utf-8") for file in Path(model.__file__).parent.glob("*.py")}


def bindings(module, node):
    """Each top-level name with what it stands for: its home and its name there, or the value that it is given."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from ((alias.asname or alias.name.partition(".")[0], (alias.name, "")) for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            yield from ((alias.asname or alias.name, (child.module, alias.name)) for alias in child.names)
        elif isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child.name, (module, child.name)
        elif isinstance(child, ast.Assign) and isinstance(child.targets[0], ast.Name):
            yield child.targets[0].id, ("=", ast.unparse(child.value))  # the names in the value are checked too
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id, (module, child.id)
        elif not isinstance(child, ast.comprehension):
            yield from bindings(module, child)


def meanings(module, name, sources):
    """Followed through our own modules. A name that is imported inside `try` can have two."""
    found = set()
    for bound, (home, name_there) in bindings(module, ast.parse(sources[module])):
        if bound == name:
            is_from_another = home != module and home in sources
            found |= meanings(home, name_there, sources) if is_from_another else {(home, name_there)}
    return found


def globals_read(table):
    is_top_level = table.get_type() == "module"
    own = {s.get_name() for s in table.get_symbols() if s.is_referenced() and (is_top_level or s.is_global())}
    return own.union(*map(globals_read, table.get_children()))


def clashes(files, sources):
    """The names that would mean something else, once joined, to a module that uses them."""
    homes = {module: file for file, modules in files.items() for module in modules}
    binders = defaultdict(set)
    needed = set()
    for module, file in homes.items():
        needed |= {(module, name) for name in globals_read(symtable.symtable(sources[module], module, "exec"))}
        for name, (home, name_there) in bindings(module, ast.parse(sources[module])):
            binders[file, name].add(module)
            if homes.get(home, file) != file:
                needed.add((home, name_there))
    return {
        name
        for module, name in needed
        for other in binders[homes[module], name] - {module}
        if not meanings(other, name, sources) <= meanings(module, name, sources)
    }


def test_no_two_joined_modules_give_one_name_different_meanings():
    assert clashes(counts.FILES, SOURCES) == set()


@pytest.mark.parametrize("second", ["SIZE = 2", "from os import sep as SIZE", "def len(): ..."])
def test_a_clash_is_noticed(second):
    assert clashes({"file": ("a", "b")}, {"a": "SIZE = 1\ndef f(): return len(SIZE)", "b": second})


def test_every_module_is_joined_after_those_that_it_imports():
    order = [module for modules in counts.FILES.values() for module in modules]
    assert sorted(order) == sorted(SOURCES.keys() - {"__init__", "pipeline"})
    for module in order:
        for node in ast.walk(ast.parse(SOURCES[module])):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert order.index(node.module) < order.index(module)
                assert not any(alias.asname for alias in node.names), "joining drops the import, and so the new name"


def test_the_saved_code_saves_a_model_that_opens_too(tmp_path):
    texts = [row["text"] for row in corpus_rows(20)]
    fitted = hd.DSIRModel(hd.DSIRConfig(num_buckets=5000)).fit(target_rows(), texts)
    fitted.save_pretrained(tmp_path / "first")
    code = f"""
from transformers import AutoModel
AutoModel.from_pretrained("first", trust_remote_code=True).save_pretrained("second")
print(json.dumps(AutoModel.from_pretrained("second", trust_remote_code=True).score({texts!r}).tolist()))
"""
    assert python(code, tmp_path, without=["hf_dataprep", "numba", "llvmlite"]) == fitted.score(texts).tolist()
    assert hd.DSIRModel.from_pretrained(tmp_path / "second").score(texts).tolist() == fitted.score(texts).tolist()
    for folder in ("first", "second"):
        code_files = {name for name in folder_bytes(tmp_path / folder) if name.endswith(".py")}
        assert code_files == {f"{file}.py" for file in counts.FILES}
