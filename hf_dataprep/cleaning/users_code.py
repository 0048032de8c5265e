"""A user's own code: finding it by name, importing it afresh, sending it to workers, and wording its failures."""

import io
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from hf_dataprep.errors import DataprepError, first_line

PACKAGE = "hf_dataprep"
_MODULE_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")


@contextmanager
def failing_briefly(subject: str, fix: str) -> Iterator[None]:
    """Whatever the user's code raises is theirs to mend. The message gives the last line of theirs that ran."""
    try:
        yield
    except SystemExit:
        raise DataprepError(f"{subject} tried to end the program. {fix}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if _is_users_file(frame.filename)]
        place = f" at {os.path.basename(theirs[-1].filename)}, line {theirs[-1].lineno}" if theirs else ""
        raise DataprepError(f"{subject} raised {type(error).__name__}{place}: {first_line(error)}. {fix}") from error


def _is_users_file(file: str) -> bool:
    """Whether it is no part of Python, of an installed package or of this one."""
    libraries = (Path(os.__file__).parent, Path(__file__).parents[1])
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not (is_installed or file.startswith("<frozen") or any(map(Path(file).is_relative_to, libraries)))


def locate(name: str) -> tuple[Path, str]:
    """The folder to import from, and the module, for "module:Class" or "path/to/file.py:Class"."""
    place, _, class_name = name.rpartition(":")
    is_file = place.endswith(".py")
    if not class_name.isidentifier() or not (is_file or _MODULE_NAME.fullmatch(place)):
        raise DataprepError(f"`filters` has {name!r}. Write it as module:Class, or as path/to/file.py:Class.")

    invalidate_caches()  # the file may be newer than Python's list of its folder
    file = Path(place).expanduser().absolute()
    folder, module = (file.parent, file.stem) if is_file else (Path.cwd(), place)
    package = module.partition(".")[0]
    if is_file and not file.is_file():
        raise DataprepError(f"`filters` has {name!r}, but there is no file {file}. Check the path.")
    if package in sys.stdlib_module_names or (is_file and package != module):
        raise DataprepError(f"`filters` has {name!r}, but Python cannot import a file of that name. Rename it.")
    if not (package in sys.modules or _lies_in(folder, package) or find_spec(package)):
        raise DataprepError(f"`filters` has {name!r}, but {package} is neither in {folder} nor installed.")
    return folder, module


def _lies_in(folder: Path, module: str) -> bool:
    package = module.partition(".")[0]
    return package not in (PACKAGE, "__main__") and PathFinder.find_spec(package, [str(folder)]) is not None


@contextmanager
def imported_afresh(folder: Path, name: str) -> Iterator[ModuleType]:
    """A module from a folder, as its file is now. Python would give the one that it first imported by that name.

    Afterwards the folder's modules are forgotten, so that the next job reads them again.
    """
    earlier = dict(sys.modules)
    if _lies_in(folder, name):
        sys.modules.pop(name, None)
    sys.path.insert(0, str(folder))
    wrote_bytecode = not sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # which would hide an edit that keeps a file's size, and its time in seconds
    try:
        with failing_briefly(f"Importing {name}", "Mend it, or check `filters`."):
            module = import_module(name)
        yield module
    finally:
        sys.dont_write_bytecode = not wrote_bytecode
        new = {key: found for key, found in sys.modules.copy().items() if found is not earlier.get(key)}
        local = [key for key, found in new.items() if _import_root(found) == folder]
        for key in local:
            del sys.modules[key]
        sys.path.remove(str(folder))
        if name in earlier:
            sys.modules[name] = earlier[name]


def _import_root(module: object) -> Path | None:
    """The folder that one of the user's own modules was imported from."""
    attributes = getattr(module, "__dict__", {})  # a lazy module may do anything when it is asked
    file = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    if not isinstance(file, str) or not os.path.isabs(file) or not _is_users_file(file):
        return None
    depth = attributes["__name__"].count(".") + (Path(file).stem == "__init__")
    return next(iter(Path(file).parents[depth:]), None)


def pack_with_code(given: object, cloudpickle: ModuleType) -> bytes:
    """With its code, and that of the modules in the same folders, since Ray's workers may not have those files.

    Ray has a `cloudpickle` of its own, which also knows Ray's objects.
    """

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined]
        def reducer_override(self, value: object) -> object:
            if isinstance(value, cached_property):  # in Python 3.11 it holds a lock, which cannot be sent
                return cached_property, (value.func,), {"attrname": value.attrname}
            return super().reducer_override(value)

    modules = sys.modules.copy()
    roots = {Path.cwd(), *(_import_root(modules.get(base.__module__)) for base in type(given).__mro__)} - {None}
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack, io.BytesIO() as file:
        for name, module in modules.items():
            if _import_root(module) in roots and name == module.__name__ and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        Pickler(file).dump(given)
        return file.getvalue()
