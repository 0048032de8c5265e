"""What Windows does differently, acted out on any system."""

import os
from types import SimpleNamespace

import pytest

from hf_dataprep.errors import DataprepError
from hf_dataprep.io import atomic, guard, location
from hf_dataprep.io.location import Location
from hf_dataprep.io.writing import finished_folder

WINDOWS = SimpleNamespace(platform="win32")


@pytest.fixture
def busy(monkeypatch):
    """The next `busy.renames` are refused, as they are while a file is open."""
    state = SimpleNamespace(renames=0)

    def replace(origin, destination):
        if state.renames:
            state.renames -= 1
            raise PermissionError(13, "Access is denied")
        os.replace(origin, destination)

    monkeypatch.setattr(atomic, "sys", WINDOWS)
    monkeypatch.setattr(atomic, "os", SimpleNamespace(**vars(os) | {"replace": replace}))
    monkeypatch.setattr(atomic, "_WAITS", (0, 0))
    return state


def write(folder, text):
    with finished_folder(folder, overwrite=True) as draft:
        (draft.path / "a.txt").write_text(text)


def test_a_file_that_is_open_for_a_moment_is_waited_for(busy, tmp_path):
    busy.renames = 2
    write(tmp_path / "out", "new")
    assert (tmp_path / "out" / "a.txt").read_text() == "new"


def test_a_folder_that_stays_open_is_left_as_it_was(busy, tmp_path):
    write(tmp_path / "out", "old")
    busy.renames = 3
    with pytest.raises(DataprepError, match="not written: Access is denied"):
        write(tmp_path / "out", "new")
    assert os.listdir(tmp_path) == ["out"]
    assert (tmp_path / "out" / "a.txt").read_text() == "old"


def test_a_file_url_may_name_a_drive(monkeypatch):
    monkeypatch.setattr(location, "sys", WINDOWS)
    for url in ("file:///C:/data/a.txt", "file://C:/data/a.txt", "file://localhost/C:/data/a.txt"):
        assert location.path_in_file_url(url) == "C:/data/a.txt"


@pytest.mark.parametrize("folder", ["C:\\Users\\ada\\", "C:/Users/ada/", "C:/Users/ada\\data\\"])
def test_a_published_message_loses_the_folders_on_a_drive(folder):
    assert location.without_secrets(f"{folder}a.jsonl is damaged") == "a.jsonl is damaged"


def test_files_that_have_no_numbers_are_told_apart(monkeypatch, tmp_path):
    (tmp_path / "out").mkdir()
    unnumbered = SimpleNamespace(st_dev=1, st_ino=0)
    monkeypatch.setattr(guard, "os", SimpleNamespace(path=os.path, stat=lambda _: unnumbered))
    out = Location.parse(tmp_path / "out")
    assert guard.first_held(out, [Location.parse(tmp_path / "a.jsonl")]) is None
    assert guard.first_held(out, [out / "a.jsonl"]) == out / "a.jsonl"
