"""What transformers gives a chat template beyond Jinja's own. Importing its versions would take seconds."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2.exceptions import SecurityError, TemplateError
from jinja2.utils import Namespace


def _to_json(
    x: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own would escape HTML, and sort the keys. Templates pass these arguments by name."""
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(format: str) -> str:
    return datetime.now().strftime(format)


class _DictMaker:
    """With the class itself, `dict.update(message, ...)` would change a message from inside the sandbox."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *items: Any, **named: Any) -> dict[Any, Any]:
        return dict(*items, **named)


class _PublicNamespace(Namespace):
    """Python looks some private names up on any object, so a template may not set them."""

    def __init__(self, /, *items: Any, **named: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*items, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: object) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"A namespace cannot hold the private name {name!r}")
        Namespace.__setitem__(self, name, value)


FILTERS: dict[str, Any] = {"tojson": _to_json}
GLOBALS: dict[str, Any] = {
    "raise_exception": _refuse,
    "strftime_now": _now,
    "dict": _DictMaker(),
    "namespace": _PublicNamespace,
}
