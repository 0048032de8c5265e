"""Zip and tar archives, whose members are read in place. No member's name ever becomes a path on the disk.

An archive in which we cannot seek, because it is compressed, remote or inside another, is first copied to an unnamed
temporary file. Each process does that once, however many members it reads and in whatever order.
"""

import io
import os
import re
import stat
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections import Counter, OrderedDict
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, BinaryIO, NamedTuple, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.atomic import naming_failures
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.names import extension_of, refuse_foreign_content
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, ReadSettings
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Source

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Each is for an archive together with all those inside it.
MOST_UNPACKED_BYTES = 32 << 30
MOST_RATIO = 200
BYTES_AT_ANY_RATIO = 128 << 20
MOST_MEMBERS = 200_000
MOST_LEVELS = 3

_TAR_EXTENSIONS = ("tar", "tgz", "tbz", "tbz2", "txz", "tzst")
_TAR_MAGIC = slice(257, 262)
_LEAVES_ITS_FOLDER = re.compile(r"^/|^[A-Za-z]:/|(^|/)\.\.(/|$)")
_ZIP_IS_ENCRYPTED = 0x1
_ZIP_NAME_IS_UTF8 = 0x800
# `zipfile` puts no bound on what one read of bzip2 or LZMA may expand to.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_FAULTS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)

# A folder may hold thousands of archives, so only the last few stay open: enough for each thread to have its own.
_MOST_OPEN = 8 + 2 * (os.cpu_count() or 1)
_recently_read: "OrderedDict[weakref.ref[Archive], None]" = OrderedDict()
_recently_read_lock = threading.Lock()


def is_archive(name: str) -> bool:
    return extension_of(name) in ("zip", *_TAR_EXTENSIONS)


class Member(NamedTuple):
    archive: "Archive"
    name: str
    size: int
    place: int  # where its bytes start in a tar archive, or its number in a zip archive

    @property
    def location(self) -> Location:
        """It names the member, but cannot be opened."""
        return self.archive.location / self.name

    def open(self) -> BinaryIO:
        return self.archive.open_member(self)


@dataclass
class _Allowance:
    """What an archive and those inside it have used of the limits."""

    label: str
    stored_bytes: int
    unpacked_bytes: int = 0
    members: int = 0

    def spend(self, unpacked_bytes: int = 0, members: int = 0) -> None:
        self.unpacked_bytes += unpacked_bytes
        self.members += members
        if self.members > MOST_MEMBERS:
            raise self.refusal(f"has over {MOST_MEMBERS:,} members")
        if self.unpacked_bytes > MOST_UNPACKED_BYTES:
            raise self.refusal(f"unpacks to over {MOST_UNPACKED_BYTES >> 30} GB")
        if self.unpacked_bytes > max(BYTES_AT_ANY_RATIO, MOST_RATIO * self.stored_bytes):
            raise self.refusal(f"unpacks to over {MOST_RATIO} times its size")

    def refusal(self, excess: str) -> DataprepError:
        return DataprepError(
            f"{self.label} {excess}, which is the limit for an archive. If you trust it, unpack it and name the folder."
        )


class _Opened:
    """An archive's bytes, which threads share. They are closed when the last reader lets go of them."""

    def __init__(self, file: IO[bytes], is_zip: bool) -> None:
        weakref.finalize(self, file.close)
        self.file = file
        self.lock = threading.Lock()
        self.zip = zipfile.ZipFile(file) if is_zip else None


class _TarMemberReader(io.RawIOBase):
    def __init__(self, opened: _Opened, member: Member) -> None:
        self._opened = opened
        self._member = member
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._member.size}
        self._position = max(0, starts[whence] + offset)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        with self._opened.lock:
            self._opened.file.seek(self._member.place + self._position)
            data = self._opened.file.read(max(0, min(len(view), self._member.size - self._position)))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


class _ZipMemberReader(io.RawIOBase):
    """It does not seek, since each step back would inflate the member again."""

    def __init__(self, opened: _Opened, member: Member) -> None:
        self._opened = opened
        archive = cast(zipfile.ZipFile, opened.zip)
        info = archive.infolist()[member.place]
        if info.flag_bits & _ZIP_IS_ENCRYPTED:
            raise DamagedFile("it needs a password. Unpack the archive, and name the folder", reason="encrypted")
        if info.compress_type not in _ZIP_METHODS:
            cause = "it is not stored or deflated. Unpack the archive, and name the folder"
            raise DamagedFile(cause, reason="unsupported compression")
        with _as_damage(), opened.lock:
            self._stream = archive.open(info)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        with _as_damage():
            data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise DamagedFile(str(error) or "it ends too soon") from None


class Archive:
    """A file, or a member of another archive. It can be sent to another machine, which opens it again."""

    def __init__(self, stored: Location | Member, size: int | None) -> None:
        self._stored = stored
        self._opened: _Opened | None = None
        self._lock = threading.Lock()
        if isinstance(stored, Member):
            outer = stored.archive
            self.location: Location = stored.location
            self.file: Location = outer.file  # the outermost archive
            self.name: str = f"{outer.name}/{stored.name}"
            self.stamp: str | None = outer.stamp
            self._level: int = outer._level + 1
            self._allowance: _Allowance = outer._allowance
        else:
            self.location = stored
            self.file = stored
            self.name = stored.public_name
            self.stamp = stored.stamp()
            self._level = 1
            self._allowance = _Allowance(stored.label, size or 0)
        self._is_zip = extension_of(self.name) == "zip"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None, "_lock": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def list_members(self) -> tuple[dict[str, Member], Counter[str]]:
        """Its plain files by name, and a count of its other members by kind. Call it once: it spends the limits."""
        if self._level > MOST_LEVELS:
            raise self._allowance.refusal(f"has archives inside archives beyond {MOST_LEVELS} levels")
        members: dict[str, Member] = {}
        others: Counter[str] = Counter()
        with self._naming_damage():
            opened = self._open(self._allowance)
            for member, is_plain in self._in_zip(opened.zip) if opened.zip else self._in_tar(opened.file):
                name = member.name.replace("\\", "/")
                parts = [part for part in name.split("/") if part not in ("", ".")]
                if not is_plain:
                    others["link or device"] += 1
                elif not parts or _LEAVES_ITS_FOLDER.search(name):
                    others["unsafe path"] += 1
                else:
                    name = "/".join(parts)
                    others["replaced"] += name in members  # the last of a name counts, as when it is unpacked
                    members[name] = member._replace(name=name)
        return members, +others

    def open_member(self, member: Member) -> BinaryIO:
        with self._naming_damage():
            opened = self._open(_Allowance(self.file.label, self._allowance.stored_bytes))
        reader = _ZipMemberReader(opened, member) if opened.zip else _TarMemberReader(opened, member)
        return io.BufferedReader(reader)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            with _as_damage():
                yield
        except DamagedFile as damage:
            if damage.reason:  # it is a member that cannot be opened
                raise
            raise DataprepError(
                f"{self.location} is a damaged archive: {damage.cause}. "
                "Fetch it again, or leave it out of its folder with `Source(skip=...)`."
            ) from None

    def _in_zip(self, archive: zipfile.ZipFile) -> Iterator[tuple[Member, bool]]:
        infos = archive.infolist()
        # `zipfile` gives no more of a member than the size that is stated here.
        self._allowance.spend(sum(info.file_size for info in infos), len(infos))
        for number, info in enumerate(infos):
            name = info.filename
            if not info.flag_bits & _ZIP_NAME_IS_UTF8:
                with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so
                    name = name.encode("cp437").decode()
            if not name.endswith(("/", "\\")):
                is_plain = stat.S_IFMT(info.external_attr >> 16) not in (stat.S_IFLNK, stat.S_IFCHR, stat.S_IFBLK)
                yield Member(self, name, info.file_size, number), is_plain

    def _in_tar(self, file: IO[bytes]) -> Iterator[tuple[Member, bool]]:
        file.seek(0)
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
            for info in archive:
                self._allowance.spend(members=1)
                if not info.isdir():
                    yield Member(self, info.name, info.size, info.offset_data), info.isreg() and not info.issparse()
            file.seek(archive.offset)
        # `tarfile` stops without a word at a damaged header, and where a second archive was appended.
        end = file.read(2 * tarfile.RECORDSIZE)
        if not end or end.strip(b"\0"):
            raise DamagedFile("its list of members breaks off")

    def _open(self, allowance: _Allowance) -> _Opened:
        with self._lock:
            opened = self._opened or _Opened(self._seekable_file(allowance), self._is_zip)
            self._opened = opened
        with _recently_read_lock:
            _recently_read[weakref.ref(self)] = None
            _recently_read.move_to_end(weakref.ref(self))
            if len(_recently_read) > _MOST_OPEN and (oldest := _recently_read.popitem(last=False)[0]()):
                oldest._opened = None
        return opened

    def _seekable_file(self, allowance: _Allowance) -> IO[bytes]:
        if self.file.stamp() != self.stamp:
            raise DataprepError(f"{self.file} changed while it was being read. Run again.")
        with self._stored.open() as stored:
            head = stored.read(tarfile.BLOCKSIZE)
        try:
            refuse_foreign_content(head, may_be_binary=True)
        except DataprepError as error:
            raise DataprepError(f"{self.location}: {error}") from None
        if self._level == 1 and self.file.is_local and (self._is_zip or head[_TAR_MAGIC] == b"ustar"):
            return self.file.open()

        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with self._stored.open() as stored:
                for data in OpenFile(stored, ReadSettings()).content():
                    allowance.spend(len(data))
                    with naming_failures(tempfile.gettempdir()):
                        copy.write(data)
        except BaseException:
            copy.close()
            raise
        return copy


class MemberInput(FileInput):
    def __init__(
        self,
        member: Member,
        source: Source,
        wanted_columns: Set[str],
        named_folder: Location | None,
        *,
        source_name: str | None,
        format: str | None,
    ) -> None:
        super().__init__(member.location, member.size, source, wanted_columns, source_name=source_name, format=format)
        archive = member.archive
        self.name = f"{archive.name}/{member.name}".encode(errors="replace").decode()
        self.label = self.location.label if archive.file.is_local else self.name
        self.locations = (archive.file, named_folder) if named_folder else (archive.file,)
        self._member = member

    def _open(self) -> BinaryIO:
        return self._member.open()

    def spans(self, shard_bytes: int) -> None:
        return None

    def version(self) -> str | None:
        archive = self._member.archive
        stamp = archive.file.stamp() if archive.file.is_local else archive.stamp  # not a request for each member
        if stamp is None:
            return None
        settings = replace(self._source, location="", format=self._format.name, include=(), skip=())
        return repr((self.location.url, stamp, settings, sorted(self._wanted_columns), self.source_name))
