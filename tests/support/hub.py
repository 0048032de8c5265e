"""A Hub on loopback: enough of the protocol for the real clients to create, push and load repositories.

It keeps the real Hub's documented rules: a quota of API calls, listings in pages, `.gitignore`, commits of under 100
files, and valid card metadata. Its Xet storage takes files whose chunks arrive together.
"""

import base64
import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import yaml

TOKEN = "hf_loopback"
_API = r"/api/(?P<kind>model|dataset)s/(?P<name>[^/]+/[^/]+)"
_SITE = r"/(?:(?P<kind>dataset)s/)?(?P<name>[^/]+/[^/]+?)"
_QUOTA_WINDOW = 300  # seconds
_VALID_METADATA = {
    "license": r"apache-2\.0|mit|cc0-1\.0|cc-by(-nc)?(-sa)?-4\.0|other|added-last-week-1\.0",
    "language": r"[a-z]{2,3}|multilingual|code",
    "base_model": r"\w[\w.-]*/\w[\w.-]*",
    "size_categories": r"n<1K|\d+[KMB]<n<\d+[KMBT]|n>1T",
    "pipeline_tag": r"text-generation|text-classification|feature-extraction",
}


class Refusal(Exception):
    """Its arguments are the HTTP status and the Hub's error code."""


@dataclass
class Repository:
    private: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def commit(self, ref, files, message):
        sha = hashlib.sha1(repr((len(self.commits), id(self), files)).encode()).hexdigest()
        self.commits[sha] = dict(files)
        self.refs[ref] = sha
        self.messages.append(message)
        return sha

    def sha(self, revision):
        sha = self.refs.get(revision, revision)
        if sha not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def route(self):
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {url.path}"
        self.server.requests.append(request)

        fault = self.server.take_fault(request)
        if fault == "drop":
            return
        if fault == "stall":
            time.sleep(1)
            return
        if fault == "html":
            self.reply(b"<html><h1>502 Bad Gateway</h1></html>", 502)
            return
        if fault == "quota" or ("/api/" in request and not self.server.spend_quota()):
            self.reply({"error": "We had to rate limit you"}, 429, RateLimit='"api";r=0;t=200')
            return
        if fault:
            self.reply({"error": "Injected"}, fault, Retry_After=0)
            return
        try:
            self.answer(request)
        except Refusal as refusal:
            status, code = refusal.args
            self.reply({"error": code}, status, X_Error_Code=code, X_Error_Message=code)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def answer(self, request):
        is_write = self.command in ("POST", "PUT") and "/api/" in request and "paths-info" not in request
        if is_write:
            self.require_token()
        for pattern, action in ROUTES:
            if match := re.fullmatch(pattern, request.replace("HEAD ", "GET ")):
                parts = {name: unquote(part) if part else part for name, part in match.groupdict().items()}
                action(self, **parts)
                return
        raise Refusal(404, "EntryNotFound")

    def require_token(self):
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, "Invalid credentials in Authorization header")

    def repository(self, kind, name):
        repository = self.server.repositories.get((kind or "model", name))
        if repository is None:
            raise Refusal(404, "RepoNotFound")
        if repository.private:
            self.require_token()
        return repository

    def url(self, kind, name):
        prefix = "datasets/" if kind == "dataset" else ""
        return f"{self.server.url}/{prefix}{name}"

    def create(self):
        asked = json.loads(self.body)
        kind = asked.get("type") or "model"
        owner = asked.get("organization") or "me"
        name = f"{owner}/{asked['name']}"
        if owner == "forbidden":
            raise Refusal(403, "You don't have the rights to create a repository under this namespace")
        if (kind, name) in self.server.repositories:
            self.reply({"error": "You already created this repo", "url": self.url(kind, name)}, 409)
            return
        private = bool(asked.get("private")) or asked.get("visibility") == "private"
        self.server.add(kind, name, {}, private)
        self.reply({"url": self.url(kind, name)})

    def info(self, kind, name, revision=None):
        repository = self.repository(kind, name)
        sha = repository.sha(revision or "main")
        files = repository.files(sha)
        card_data = _card_data(files.get("README.md", b""))
        siblings = [{"rfilename": path} for path in files]
        self.reply({"id": name, "sha": sha, "private": repository.private, "siblings": siblings, "cardData": card_data})

    def entries(self, kind, name, revision):
        files = self.repository(kind, name).files(revision)
        folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        entries = [{"type": "directory", "path": path, "oid": "0" * 40, "size": 0} for path in sorted(folders)]
        for path, data in files.items():
            entries.append({"type": "file", "path": path, "oid": _blob_id(data), "size": len(data)})
        return entries

    def tree(self, kind, name, revision, path):
        prefix = f"{path}/" if path else ""
        below = [entry for entry in self.entries(kind, name, revision) if entry["path"].startswith(prefix)]
        if path and not below:
            raise Refusal(404, "EntryNotFound")
        is_recursive = self.query.get("recursive", [""])[0].lower() in ("true", "1")
        if not is_recursive:
            below = [entry for entry in below if "/" not in entry["path"].removeprefix(prefix)]
        start = int(self.query.get("cursor", [0])[0])
        end = start + self.server.page_size
        following = f"{self.server.url}{urlsplit(self.path).path}?recursive={is_recursive}&cursor={end}"
        self.reply(below[start:end], **({"Link": f'<{following}>; rel="next"'} if end < len(below) else {}))

    def paths_info(self, kind, name, revision):
        wanted = parse_qs(self.body.decode()).get("paths", [])
        entries = [entry for entry in self.entries(kind, name, revision) if entry["path"] in wanted]
        for entry in entries:
            if entry["path"].endswith(".safetensors"):
                data = self.repository(kind, name).files(revision)[entry["path"]]
                entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        self.reply(entries)

    def download(self, kind, name, revision, path):
        repository = self.repository(kind, name)
        data = repository.files(revision).get(path)
        if data is None:
            raise Refusal(404, "EntryNotFound")
        headers = {"ETag": f'"{_blob_id(data)}"', "X_Repo_Commit": repository.sha(revision), "Accept_Ranges": "bytes"}
        span = re.fullmatch(r"bytes=(?P<first>\d+)-(?P<last>\d*)", self.headers.get("Range", ""))
        if span and self.server.serves_ranges:
            last = int(span["last"] or len(data))
            self.reply(data[int(span["first"]) : last + 1], 206, **headers)
        else:
            self.reply(data, **headers)

    def validate_card(self):
        errors = [{"message": message} for message in _card_errors(json.loads(self.body)["content"].encode())]
        self.reply({"errors": errors, "warnings": []}, 400 if errors else 200)

    def preupload(self, kind, name, revision):
        present = self.repository(kind, name).files(revision)
        patterns = present.get(".gitignore", b"").decode().split()
        files = []
        for file in json.loads(self.body)["files"]:
            is_large = file["path"].endswith((".parquet", ".safetensors", ".png"))
            is_ignored = any(fnmatchcase(part, pattern) for part in file["path"].split("/") for pattern in patterns)
            mode = "lfs" if is_large else "regular"
            files.append({"path": file["path"], "uploadMode": mode, "shouldIgnore": is_ignored})
            if (data := present.get(file["path"])) is not None:
                files[-1]["oid"] = hashlib.sha256(data).hexdigest() if is_large else _blob_id(data)
        self.reply({"files": files})

    def xet_token(self, kind, name, revision):
        expiry = int(time.time()) + 3600
        storage = f"{self.server.url}/xet"
        headers = {"X_Xet_Cas_Url": storage, "X_Xet_Access_Token": "xet", "X_Xet_Token_Expiration": expiry}
        self.reply({"casUrl": storage, "accessToken": "xet", "exp": expiry}, **headers)

    def xet_storage(self, path):
        if self.server.xet_status:
            raise Refusal(self.server.xet_status, "Xet storage failed")
        if path.startswith("v1/xorbs/"):
            self.server.add_chunks(_chunks_of(self.body))
            self.reply({"was_inserted": True})
        elif path == "v1/shards":
            self.reply({"result": 1})
        else:
            raise Refusal(404, "EntryNotFound")

    def large_files(self, kind, name):
        request = json.loads(self.body)
        objects = request["objects"]
        for one in objects:
            if one["oid"] not in self.server.blobs:
                one["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{one['oid']}"}}
        transfer = "xet" if "xet" in request["transfers"] else "basic"  # older clients let the Hub choose
        self.reply({"transfer": transfer, "objects": objects})

    def put_blob(self, oid):
        self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
        self.reply({})

    def branch(self, kind, name, revision):
        repository = self.repository(kind, name)
        if revision in repository.refs:
            raise Refusal(409, "Reference already exists")
        repository.refs[revision] = repository.refs["main"]
        self.reply({})

    def commit(self, kind, name, revision):
        repository = self.repository(kind, name)
        files = dict(repository.files(revision))
        header = {}
        lines = list(map(json.loads, self.body.splitlines()))
        if len(lines) - 1 > self.server.most_files_in_a_commit:
            raise Refusal(504, "The commit took too long")
        for line in lines:
            value = line["value"]
            if line["key"] == "header":
                header = value
            elif line["key"] == "deletedFile":
                del files[value["path"]]
            elif line["key"] == "deletedFolder":
                files = {path: data for path, data in files.items() if not path.startswith(value["path"])}
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.blob(value["oid"], value["size"])
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        if header.get("parentCommit") not in (None, repository.sha(revision)):
            raise Refusal(412, "A commit has happened since")

        self.server.committed += [line["value"]["path"] for line in lines if line["key"] in ("file", "lfsFile")]
        url = self.url(kind, name)
        pull_request_url = None
        if "create_pr" in self.query:
            number = 1 + sum(ref.startswith("refs/pr/") for ref in repository.refs)
            revision = f"refs/pr/{number}"
            pull_request_url = f"{url}/discussions/{number}"
        sha = repository.commit(revision, files, header["summary"])
        self.reply({"commitOid": sha, "commitUrl": f"{url}/commit/{sha}", "pullRequestUrl": pull_request_url})


def _chunks_of(xorb):
    """Each has a header: a version, its stored size, its compression, and its own size."""
    chunks = []
    start = 0
    while start < len(xorb) and xorb[start] == 0:
        end = start + 8 + int.from_bytes(xorb[start + 1 : start + 4], "little")
        size = int.from_bytes(xorb[start + 5 : start + 8], "little")
        stored = xorb[start + 8 : end]
        compression = xorb[start + 4]
        chunk = pa.decompress(stored, size, "lz4", asbytes=True) if compression else stored
        chunks.append(_ungrouped(chunk) if compression == 2 else chunk)
        start = end
    return chunks


def _ungrouped(grouped):
    """The first of every four bytes were stored together, then the second, and so on."""
    chunk = bytearray(len(grouped))
    start = 0
    for place in range(4):
        end = start + len(chunk[place::4])
        chunk[place::4] = grouped[start:end]
        start = end
    return bytes(chunk)


def _card_data(card):
    """A card's metadata, if it has any that is valid."""
    header = re.match(rb"\s*---\n(.*?)\n---", card, re.S)
    try:
        metadata = yaml.safe_load(header[1]) if header else None
    except yaml.YAMLError:
        return None
    return metadata if isinstance(metadata, dict) else None


def _card_errors(card):
    metadata = _card_data(card) or {}
    for key, pattern in _VALID_METADATA.items():
        values = metadata.get(key, [])
        for value in values if isinstance(values, list) else [values]:
            if not re.fullmatch(pattern, str(value)):
                yield f'"{key}" with value "{value}" is not valid'


def _blob_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


ROUTES = [
    ("POST /api/repos/create", Handler.create),
    ("POST /api/validate-yaml", Handler.validate_card),
    (f"GET {_API}(?:/revision/(?P<revision>[^/]+))?", Handler.info),
    (f"GET {_API}/tree/(?P<revision>[^/]+)/?(?P<path>.*)", Handler.tree),
    (f"POST {_API}/paths-info/(?P<revision>[^/]+)", Handler.paths_info),
    (f"POST {_API}/preupload/(?P<revision>[^/]+)", Handler.preupload),
    (f"POST {_API}/branch/(?P<revision>[^/]+)", Handler.branch),
    (f"POST {_API}/commit/(?P<revision>[^/]+)", Handler.commit),
    (rf"POST {_SITE}\.git/info/lfs/objects/batch", Handler.large_files),
    (f"GET {_API}/xet-write-token/(?P<revision>[^/]+)", Handler.xet_token),
    (r"\w+ /xet/(?P<path>.*)", Handler.xet_storage),
    ("PUT /blobs/(?P<oid>.+)", Handler.put_blob),
    (f"GET {_SITE}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", Handler.download),
]


class Hub(ThreadingHTTPServer):
    """Append (part of "METHOD /path", an outcome) to `faults` to make the next such request fail.

    An outcome is a status, "drop", "stall", "html" for a proxy's error page, or "quota".
    """

    request_queue_size = 64
    quota = 1000  # API calls in a window
    page_size = 1000
    serves_ranges = True
    most_files_in_a_commit = 99
    xet_status = None  # or one with which that storage refuses everything

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # by (kind, name)
        self.blobs = {}  # large files, by their SHA-256
        self.chunks = []  # that Xet storage was sent
        self.requests = []
        self.committed = []  # the path of each file that a commit added
        self.faults = []
        self.renew_quota()

    def renew_quota(self):
        self._calls = 0
        self._window_end = time.monotonic() + _QUOTA_WINDOW

    def spend_quota(self):
        if time.monotonic() > self._window_end:
            self.renew_quota()
        self._calls += 1
        return self._calls <= self.quota

    def add(self, kind, name, files, private=False):
        self.repositories[kind, name] = Repository(private)
        self.repositories[kind, name].commit("main", {".gitattributes": b"", **files}, "initial commit")

    def add_chunks(self, chunks):
        self.chunks += chunks
        self.blobs.update({hashlib.sha256(chunk).hexdigest(): chunk for chunk in chunks})

    def blob(self, oid, size):
        """In place of reading Xet's index, look for the run of chunks that has this digest."""
        if oid in self.blobs:
            return self.blobs[oid]
        stream = b"".join(self.chunks)
        runs = (stream[start : start + size] for start in accumulate(map(len, self.chunks), initial=0))
        return next(run for run in runs if hashlib.sha256(run).hexdigest() == oid)

    def take_fault(self, request):
        for fault in self.faults:
            part, outcome = fault
            if part in request:
                self.faults.remove(fault)
                return outcome
        return None

    def environment(self, home):
        """What points a new process at this Hub and nowhere else."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }


@contextmanager
def running_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
