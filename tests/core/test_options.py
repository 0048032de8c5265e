"""One declaration gives the keyword, its check, the flag, the recipe key and the report's entry."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest

import hf_dataprep as hd
from hf_dataprep.cli.command import as_flags
from hf_dataprep.core.options import Option, Options, declarations, init_takes, takes


@dataclass(frozen=True)
class Example(Options):
    data: Annotated[object, Option("What to read.", role="data", is_argument=True)]
    count: Annotated[int | None, Option("How many.", least=1, most=2**64 - 1)] = None
    _: KW_ONLY
    share: Annotated[float, Option("How much.", above=0, below=1)] = 0.5
    method: Annotated[Literal["sample", "top"], Option("How.")] = "sample"
    columns: Annotated[str | Sequence[str] | None, Option("Which.", flags=("--column",))] = None
    shuffle: Annotated[bool, Option("Whether.")] = True
    workers: Annotated[int, Option("How fast.", role="runtime")] = 1


@takes(Example)
def example(options):
    """Do it.

    Example:
        example("a")
    """
    return options


def test_values_arrive_in_plain_types_and_the_report_has_only_settings():
    options = example("a", np.int64(3), share=np.float32(0.25), columns=(name for name in ["x", Path("y")]), shuffle=0)
    assert json.dumps(options.settings()) == json.dumps(
        {"count": 3, "share": 0.25, "method": "sample", "columns": ["x", "y"], "shuffle": False}
    )
    assert options.inputs() == ["a"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"count": 0}, "`count` must be a whole number from 1 to 18,446,744,073,709,551,615; got 0"),
        ({"count": 2**64}, "`count` must be"),
        ({"count": True}, "`count` must be"),
        ({"count": 1.5}, "`count` must be"),
        ({"count": "3"}, "`count` must be"),
        ({"share": float("nan")}, "`share` must be a number above 0 and below 1"),
        ({"method": "tpo"}, "`method` must be one of sample, top; got 'tpo'. Did you mean 'top'"),
        ({"columns": [1]}, "`columns` must be text, or a list"),
        ({"shuffle": "no"}, "`shuffle` must be True or False"),
        ({"cuont": 1}, "Unknown option 'cuont'. Did you mean 'count'"),
    ],
)
def test_a_bad_value_is_refused_by_its_python_name(keywords, message):
    with pytest.raises(hd.DataprepError, match=message):
        example("a", **keywords)


def test_help_shows_every_keyword():
    class Thing:
        @init_takes(Example)
        def __init__(self, options):
            self.options = options

    assert list(inspect.signature(example).parameters) == list(inspect.signature(Thing).parameters)
    assert list(inspect.signature(example).parameters) == list(declarations(Example))
    assert "Do it.\n\nArgs:\n    data: What to read.\n" in example.__doc__ and Thing("a", 2).options.count == 2


def test_a_message_names_flags_on_the_command_line():
    message = '`data`, `columns`, `method="top"`, `shuffle=False`, `Source(count=...)`, `columns=["a b"]` and `other`'
    expected = "DATA, --column, --method top, --no-shuffle, --count, --column 'a b' and `other`"
    assert as_flags(message, declarations(Example)) == expected
