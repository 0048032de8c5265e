"""A Hub on loopback: enough of the protocol for the real clients to create, push and load repositories."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import yaml

TOKEN = "hf_loopback"
_API = r"/api/(?P<kind>model|dataset)s/(?P<name>[^/]+/[^/]+)"
_SITE = r"/(?:(?P<kind>dataset)s/)?(?P<name>[^/]+/[^/]+?)"


class Refusal(Exception):
    pass


@dataclass
class Repository:
    private: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def commit(self, ref, files, message):
        sha = hashlib.sha1(repr((len(self.commits), id(self), files)).encode()).hexdigest()
        self.commits[sha], self.refs[ref] = dict(files), sha
        self.messages.append(message)
        return sha

    def sha(self, revision):
        if (sha := self.refs.get(revision, revision)) not in self.commits:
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
        self.query, self.body = parse_qs(url.query), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := f"{self.command} {url.path}")
        fault = next((fault for fault in self.server.faults if fault[0] in request), None)
        if fault:
            self.server.faults.remove(fault)
            return None if fault[1] == "drop" else self.reply({"error": "Injected"}, fault[1], Retry_After=0)
        try:
            if self.command in ("POST", "PUT") and "/api/" in url.path and "paths-info" not in url.path:
                self.require_token()
            for pattern, action in ROUTES:
                if match := re.fullmatch(pattern, request.replace("HEAD ", "GET ")):
                    return action(self, **{key: value and unquote(value) for key, value in match.groupdict().items()})
            raise Refusal(404, "EntryNotFound")
        except Refusal as refusal:
            status, code = refusal.args
            return self.reply({"error": code}, status, X_Error_Code=code, X_Error_Message=code)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def require_token(self):
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise Refusal(401, "Invalid credentials in Authorization header")

    def repository(self, kind, name):
        if (repository := self.server.repositories.get((kind or "model", name))) is None:
            raise Refusal(404, "RepoNotFound")
        if repository.private:
            self.require_token()
        return repository

    def url(self, kind, name):
        return f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{name}"

    def create(self):
        asked = json.loads(self.body)
        kind, name = asked.get("type") or "model", f"{asked.get('organization') or 'me'}/{asked['name']}"
        if name.startswith("forbidden/"):
            raise Refusal(403, "You don't have the rights to create a repository under this namespace")
        if (kind, name) in self.server.repositories:
            return self.reply({"error": "You already created this repo", "url": self.url(kind, name)}, 409)
        self.server.add(kind, name, {}, bool(asked.get("private") or asked.get("visibility") == "private"))
        return self.reply({"url": self.url(kind, name)})

    def info(self, kind, name, revision=None):
        repository = self.repository(kind, name)
        files = repository.files(revision or "main")
        header = re.match(rb"---\n(.*?)\n---", files.get("README.md", b""), re.S)
        self.reply(
            {"id": name, "sha": repository.sha(revision or "main"), "private": repository.private}
            | {"siblings": [{"rfilename": path} for path in files], "cardData": header and yaml.safe_load(header[1])}
        )

    def entries(self, kind, name, revision):
        files = self.repository(kind, name).files(revision)
        folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        return [{"type": "directory", "path": path, "oid": "0" * 40, "size": 0} for path in sorted(folders)] + [
            {"type": "file", "path": path, "oid": _blob_id(data), "size": len(data)} for path, data in files.items()
        ]

    def tree(self, kind, name, revision, path):
        prefix, deep = f"{path}/" if path else "", self.query.get("recursive", [""])[0].lower() in ("true", "1")
        below = [entry for entry in self.entries(kind, name, revision) if entry["path"].startswith(prefix)]
        if path and not below:
            raise Refusal(404, "EntryNotFound")
        self.reply([entry for entry in below if deep or "/" not in entry["path"][len(prefix) :]])

    def paths_info(self, kind, name, revision):
        wanted = parse_qs(self.body.decode()).get("paths", [])
        self.reply([entry for entry in self.entries(kind, name, revision) if entry["path"] in wanted])

    def download(self, kind, name, revision, path):
        repository = self.repository(kind, name)
        if (data := repository.files(revision).get(path)) is None:
            raise Refusal(404, "EntryNotFound")
        headers = {"ETag": f'"{_blob_id(data)}"', "X_Repo_Commit": repository.sha(revision), "Accept_Ranges": "bytes"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.reply(data[int(span[1]) : int(span[2] or len(data)) + 1], 206, **headers)
        return self.reply(data, **headers)

    def validate_card(self):
        yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        self.reply({"errors": [], "warnings": []})

    def preupload(self, kind, name, revision):
        self.repository(kind, name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".parquet", ".safetensors", ".png")) else "regular" for path in paths]
        pairs = zip(paths, modes, strict=True)
        self.reply({"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in pairs]})

    def large_files(self, kind, name):
        objects = json.loads(self.body)["objects"]
        for one in objects:
            if one["oid"] not in self.server.blobs:
                one["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{one['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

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
        files, header = dict(repository.files(revision)), {}
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header":
                header = value
            elif key == "deletedFile":
                del files[value["path"]]
            else:
                is_large = key == "lfsFile"
                files[value["path"]] = (
                    self.server.blobs[value["oid"]] if is_large else base64.b64decode(value["content"])
                )
        if header.get("parentCommit") not in (None, repository.sha(revision)):
            raise Refusal(412, "A commit has happened since")
        number = "create_pr" in self.query and 1 + sum(ref.startswith("refs/pr/") for ref in repository.refs)
        sha = repository.commit(f"refs/pr/{number}" if number else revision, files, header["summary"])
        pull_request = f"{self.url(kind, name)}/discussions/{number}" if number else None
        self.reply(
            {"commitOid": sha, "commitUrl": f"{self.url(kind, name)}/commit/{sha}", "pullRequestUrl": pull_request}
        )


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
    ("PUT /blobs/(?P<oid>.+)", Handler.put_blob),
    (f"GET {_SITE}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", Handler.download),
]


class Hub(ThreadingHTTPServer):
    """Append (part of "METHOD /path", a status or "drop") to `faults` to make the next such request fail."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs, self.requests, self.faults = {}, {}, [], []

    def add(self, kind, name, files, private=False):
        self.repositories[kind, name] = Repository(private)
        self.repositories[kind, name].commit("main", {".gitattributes": b"", **files}, "initial commit")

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
