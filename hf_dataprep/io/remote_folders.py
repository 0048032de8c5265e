"""Finishing a folder when its shards, or its destination, are in object storage, which has no rename."""

import shutil
from pathlib import Path

from hf_dataprep.io.folders import UNFINISHED
from hf_dataprep.io.places import NewFile, absolute, filesystem_of, open_to_read, remove
from hf_dataprep.io.reports import REPORT_FILE
from hf_dataprep.io.shards import ELSEWHERE


def staged_files(staging: Path) -> dict[str, str]:
    """Each file's name in the finished folder, and where its content is now."""
    paths = {path.relative_to(staging).as_posix(): path for path in staging.rglob("*") if path.is_file()}
    return {
        name.removesuffix(ELSEWHERE): path.read_text() if name.endswith(ELSEWHERE) else str(path)
        for name, path in paths.items()
    }


def _copy(source: str, destination: str) -> None:
    (origin, source_path), (target, path) = filesystem_of(source), filesystem_of(destination)
    if origin == target:
        target.cp_file(source_path, path)  # on the server
        return
    with open_to_read(source) as file, NewFile(destination) as copy:
        shutil.copyfileobj(file, copy, 8 << 20)


def fetch_shards(staging: Path) -> None:
    for marker in list(staging.rglob(f"*{ELSEWHERE}")):
        _copy(marker.read_text(), str(marker.with_suffix("")))
        marker.unlink()


def upload_folder(staging: Path, url: str) -> None:
    """The report goes first and comes last: a remote folder is finished only while it has one."""
    url = absolute(url)
    remove(f"{url}/{REPORT_FILE}")
    remove(f"{url}/")
    with NewFile(f"{url}/{UNFINISHED}") as file:
        file.write(b"A run was writing this folder. Run it again to finish.\n")
    for name, source in sorted(
        staged_files(staging).items(), key=lambda item: (item[0] == REPORT_FILE, item[0] == "README.md")
    ):
        _copy(source, f"{url}/{name}")
    remove(f"{url}/{UNFINISHED}")
