"""Zip and tar archives are read as folders are, within limits, and nothing is unpacked by its name."""

import gzip
import io
import pickle
import shutil
import stat
import subprocess
import tarfile
import tempfile
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.core.workers import NoProgress
from hf_dataprep.io import archives
from hf_dataprep.io.resolve import resolve
from tests.support.folders import CHECKOUT, READ, names_read, write_files
from tests.support.reading import read

NOTES = {f"{number:02}.md": f"Note {number}.\n" * 50 for number in range(30)}


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, *other_members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
        for info in other_members:
            archive.addfile(info)
    return buffer.getvalue()


def documents(source):
    return {row["source"]: row["text"] for row in read(source).rows}


@pytest.fixture
def copies(monkeypatch):
    """The temporary files that archives were copied to."""
    made = []
    make = tempfile.TemporaryFile

    def counted(*arguments, **options):
        if not arguments and not options:
            made.append(None)
        return make(*arguments, **options)

    monkeypatch.setattr(tempfile, "TemporaryFile", counted)
    return made


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_read_as_its_folder_is(tmp_path, kind):
    folder = write_files(tmp_path / "tool-1", CHECKOUT)
    archive = shutil.make_archive(tmp_path / "shelf" / "tool", kind, tmp_path, "tool-1")
    expected = {f"tool-1/{name}": text for name, text in READ.items()}
    assert documents(archive) == expected
    assert resolve(archive)[0].listing["passed_over"] == resolve(folder)[0].listing["passed_over"]
    name = archive.rpartition("tool")[2]
    in_a_folder = {f"tool{name}/{path}": text for path, text in expected.items()}
    assert documents(tmp_path / "shelf") == documents(f"{tmp_path}/shelf/*") == in_a_folder
    fsspec.filesystem("memory").put_file(archive, f"/tool{name}")
    assert documents(f"memory://tool{name}") == expected
    for glob in ("docs/*.rst", "tool-1/docs/*.rst"):
        assert names_read(hd.Source(archive, include=glob)) == ["tool-1/docs/testing.rst"]


@pytest.mark.parametrize(("extension", "pack"), [("zip", zipped), ("tar", tarred)])
def test_tables_in_archives_keep_their_splits(tmp_path, extension, pack):
    table = io.BytesIO()
    pq.write_table(pa.table({"text": ["train"]}), table)
    files = {"train.parquet": table.getvalue(), "test.jsonl": '{"text": "test"}', "README.md": "A card."}
    write_files(tmp_path, {f"rows.{extension}": pack(files)})
    assert read(tmp_path).texts == ["train"]
    assert read(hd.Source(tmp_path / f"rows.{extension}", split="test")).texts == ["test"]
    write_files(tmp_path / "notes", {f"{split}.{extension}": pack({"a.md": split}) for split in ("train", "test")})
    assert read(tmp_path / "notes").texts == ["train"]


def test_a_zipped_output_folder_gives_its_rows(tmp_path):
    folder = hd.convert([{"text": "A row."}]).save(tmp_path / "out")
    archive = shutil.make_archive(tmp_path / "a", "zip", folder)
    assert read(archive).rows == read(f"{tmp_path}/*.zip").rows == read(folder).rows


def test_members_that_would_leave_the_folder_are_counted_and_never_written(tmp_path):
    files = {"./a.md": "A.", "../up.md": "No.", f"{tmp_path}/absolute.md": "No.", "b\\..\\..\\up.md": "No."}
    others = []
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE):
        others.append(tarfile.TarInfo(f"{kind.decode()}.md"))
        others[-1].type = kind
        others[-1].linkname = str(tmp_path / "private.md")
    link = zipfile.ZipInfo("link.md")
    link.external_attr = stat.S_IFLNK << 16
    stored = {"in/a.tgz": gzip.compress(tarred(files, *others)), "in/a.zip": zipped(files | {link: "../private.md"})}
    write_files(tmp_path, stored | {"private.md": "Private."})
    before = set(tmp_path.rglob("*"))
    assert documents(tmp_path / "in") == {"a.tgz/a.md": "A.", "a.zip/a.md": "A."}
    assert resolve(tmp_path / "in")[0].listing["passed_over"] == {"link or device": 5, "unsafe path": 6}
    assert set(tmp_path.rglob("*")) == before


def test_an_encrypted_member_is_counted(tmp_path):
    content = bytearray(zipped({"a.md": "Locked.", "inner.zip": zipped({"c.md": "Locked."}), "b.md": "Open."}))
    start = 0
    for _ in range(2):
        start = content.index(b"PK\x01\x02", start + 1)
        content[start + 8] |= 1  # the flag, in the member's entry of the directory
    write_files(tmp_path, {"a.zip": bytes(content)})
    result = hd.convert(tmp_path / "a.zip")
    assert result.dataset["text"][:] == ["Open."]
    assert result.report["rows_left_out"] == result.report["inputs"][0]["folder"]["passed_over"] == {"encrypted": 1}


@pytest.mark.skipif(not shutil.which("zip"), reason="Info-ZIP writes the archive")
def test_names_that_another_tool_wrote(tmp_path):
    write_files(tmp_path, {"راهنما.md": "A guide."})
    subprocess.run(["zip", "-q", "a.zip", "راهنما.md"], cwd=tmp_path, check=True)
    assert documents(tmp_path / "a.zip") == {"راهنما.md": "A guide."}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.zip", zipped(NOTES)[:-99]),
        ("a.tar.gz", gzip.compress(tarred(NOTES))[:-99]),
        ("a.tar", tarred(NOTES)[:3072]),
        ("a.tar", tarred(NOTES)[:3700]),
        ("a.tar", tarred(NOTES).replace(b"20.md", b"2x.md")),
        ("a.tar", b""),
    ],
    ids=["zip", "gzip", "between members", "in a member", "header", "empty"],
)
def test_a_damaged_archive_never_passes_for_a_shorter_one(tmp_path, name, content):
    write_files(tmp_path, {name: content, "b.md": "B."})
    with pytest.raises(hd.DataprepError, match=f"{name} is a damaged archive.*skip"):
        resolve(tmp_path)
    assert names_read(hd.Source(tmp_path, skip=name)) == ["b.md"]


def test_a_damaged_member_costs_only_itself(tmp_path):
    content = zipped({"a.md": "First.", "b.md": "Second."}, zipfile.ZIP_STORED).replace(b"First", b"Worst")
    result = hd.convert(write_files(tmp_path, {"a.zip": content}))
    assert result.dataset["text"][:] == ["Second."] and result.report["rows_in"] == 2


def test_archives_nest_three_levels(tmp_path):
    content = zipped({"b.tar.gz": gzip.compress(tarred({"c.zip": zipped({"a.md": "Deep."})}))})
    write_files(tmp_path, {"three.zip": content, "four.zip": zipped({"three.zip": content})})
    assert documents(tmp_path / "three.zip") == {"b.tar.gz/c.zip/a.md": "Deep."}
    with pytest.raises(hd.DataprepError, match="four.zip has archives inside archives beyond 3 levels.*unpack it"):
        resolve(tmp_path / "four.zip")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "nested.zip"])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MOST_MEMBERS", 3, "has over 3 members"),
        ("MOST_UNPACKED_BYTES", 3 << 20, "unpacks to over . GB"),
        ("BYTES_AT_ANY_RATIO", 3 << 20, "unpacks to over 200 times its size"),
    ],
)
def test_an_archive_beyond_a_limit_is_refused(tmp_path, monkeypatch, name, limit, value, message):
    files = {f"{letter}.md": "a" * (1 << 20) for letter in "abcd"}
    pack = {
        "a.zip": lambda: zipped(files),
        "a.tar.gz": lambda: gzip.compress(tarred(files)),
        "nested.zip": lambda: zipped({f"{inner}.zip": zipped({inner: text}) for inner, text in files.items()}),
    }
    write_files(tmp_path, {name: pack[name]()})
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(hd.DataprepError, match=f"{name} {message}"):
        resolve(tmp_path / name)


def test_a_compressed_tar_is_decompressed_once_here_and_once_where_it_is_sent(tmp_path, copies, small_shards):
    write_files(tmp_path, {"a.tar.gz": gzip.compress(tarred(dict(reversed(NOTES.items()))))})
    found = read(tmp_path / "a.tar.gz")
    assert found.texts == list(NOTES.values()) and len(copies) == 1
    sent = pickle.dumps(found.corpus.inputs)  # as Ray does
    assert read(pickle.loads(sent)).texts == found.texts and len(copies) == 2
    write_files(tmp_path, {"a.tar.gz": gzip.compress(tarred({"other.md": "Other."}))})
    with pytest.raises(hd.DataprepError, match="a.tar.gz changed while it was being read"):
        list(pickle.loads(sent)[0].read(None, NoProgress()))


def test_more_archives_than_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MOST_OPEN", 2)
    write_files(tmp_path, {f"{name}.tgz": gzip.compress(tarred({name: text})) for name, text in NOTES.items()})
    assert read(tmp_path).texts == list(NOTES.values())


def test_a_job_on_an_archive_resumes_until_the_archive_changes(tmp_path, monkeypatch, small_shards):
    path = write_files(tmp_path, {"a.zip": zipped(NOTES)}) / "a.zip"
    engine = hd.Engine(work_dir=tmp_path / "work", run_name="run")
    opened = []
    stop_at = ["25.md"]
    open_member = archives.MemberInput._open

    def watched(member):
        if member.source_name in stop_at:
            raise hd.DataprepError("stopped")
        opened.append(member.source_name)
        return open_member(member)

    monkeypatch.setattr(archives.MemberInput, "_open", watched)
    with pytest.raises(hd.DataprepError, match="stopped"):
        hd.convert(path, engine=engine, workers=1)
    stop_at.clear()
    opened.clear()
    assert hd.convert(path, engine=engine, workers=1).dataset["text"][:] == list(NOTES.values())
    assert "25.md" in opened and "10.md" not in opened
    path.write_bytes(zipped({name: text.upper() for name, text in NOTES.items()}))
    assert hd.convert(path, engine=engine).dataset["text"][:] == [text.upper() for text in NOTES.values()]
