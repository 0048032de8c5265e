"""Today's code gives the rows, ids, picks and report values that release 0.1.0 gave.

`answers-v1.json` was written by the release (commit ab7c58f), and is never rewritten. With that commit's `hf_dataprep`
folder and this `tests/released` folder side by side in an otherwise empty folder, the command was:

    python -m tests.released.record > answers-v1.json
"""

import json

import pytest

from hf_dataprep.bpe.extend.control import EVERYDAY_PAGE
from tests.released import cases, inputs
from tests.support.files import FIXTURES

RELEASED = json.loads((FIXTURES / "answers-v1.json").read_text(encoding="utf-8"))

# These keys must stay, but their values may change: `detail` is the text of a message.
FREE_VALUES = {"package_version", "detail"}
# Keys that are data, so that a new one is a different answer.
CLOSED_TABLES = {"rows_left_out", "rows_changed", "splits"}
# The release did this too, but did not count it.
NEW_NOTES = {"special token in the text spelled out"}


def differences(today, released, path="answer"):
    """Yield a line for each released value that is gone or has changed. New keys are fine."""
    name = path.rpartition(".")[2]
    if name in FREE_VALUES:
        return
    if name == "rows_changed":
        today = {note: count for note, count in today.items() if note not in NEW_NOTES}
    if (
        isinstance(released, dict)
        and isinstance(today, dict)
        and (name not in CLOSED_TABLES or len(today) == len(released))
    ):
        for key, value in released.items():
            if key in today:
                yield from differences(today[key], value, f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif isinstance(released, list) and isinstance(today, list) and len(today) == len(released):
        for index, value in enumerate(released):
            yield from differences(today[index], value, f"{path}[{index}]")
    elif not is_same(today, released):
        yield f"{path} is {today!r:.200}, and was {released!r:.200}"


def is_same(today, released):
    if isinstance(released, float):
        return today == pytest.approx(released, rel=1e-9, abs=1e-9)
    return type(today) is type(released) and today == released


@pytest.fixture(scope="module")
def input_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    inputs.write_files(folder)
    return folder


@pytest.mark.parametrize("name", RELEASED)
def test_same_as_released(name, input_folder, monkeypatch):
    monkeypatch.chdir(input_folder)
    # The release's default control text was this page alone. Its figures on that page must still be the same.
    monkeypatch.setattr("hf_dataprep.bpe.extend.texts.control_documents", lambda: (EVERYDAY_PAGE,))
    found = list(differences(cases.answer(name), RELEASED[name]))
    assert not found, "\n".join(found[:20])


def test_every_case_is_recorded():
    assert list(cases.CASES) == list(RELEASED)


def test_the_comparison_allows_new_keys_and_nothing_else():
    released = {"picks": [1, 2], "weight": 0.5, "rows_left_out": {}}
    assert not list(differences(released | {"new": 1}, released))
    for change in {"picks": [1, 3]}, {"picks": [1]}, {"weight": 0.5001}, {"rows_left_out": {"empty": 1}}:
        assert len(list(differences(released | change, released))) == 1
    assert list(differences({"picks": [1, 2], "rows_left_out": {}}, released)) == ["answer.weight is gone"]
