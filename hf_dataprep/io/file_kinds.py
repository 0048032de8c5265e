"""What a file among documents is, by its name or its content, if it is nothing that a person wrote to be read."""

import codecs
import re
from typing import Literal, TypeAlias

from hf_dataprep.io.formats.names import extension_of

Clutter: TypeAlias = Literal["secret", "binary", "picture", "lock", "minified", "generated", "settings", "licence"]

LONGEST_CODE = 1 << 20  # in bytes. Longer files are data or bundles
LONGEST_KEY_FILE = 16 << 10

_PICTURES = frozenset("ai avif bmp eps gif heic icns ico jpeg jpg png psd svg svgz tif tiff webp".split())
_BINARIES = frozenset(
    """
    7z a avi bin ckpt class db dll dylib egg eot exe flac gguf h5 jar lib m4a mkv mo mov mp3 mp4 npy npz o obj ogg onnx
    otf pickle pkl pt pth pyc pyd pyo rar rlib safetensors so sqlite sqlite3 ttf wasm wav webm whl woff woff2
    """.split()
)
WEB_ASSETS = frozenset(["css", "scss", "js", "mjs", "cjs"])


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_SECRET_NAME = _any_of(
    r".*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg|env|tfvars|tfstate|ovpn)",
    r"\.env(\..*|rc)?|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|git-credentials)|kubeconfig(\.ya?ml)?",
    r"id_(rsa|dsa|ecdsa|ed25519)(\.txt)?|local_settings\.py|wp-config\.php",
    r"(.*[._-])?(secrets?|credentials?)(\.\w+)?\.(ya?ml|toml|ini|cfg|conf|sh)",
    r"(secrets?|credentials?|passwords?|token|(api|private|secret)[_-]?keys?)(\.txt)?",
    r"(credentials?|secrets?|token|kaggle|client_secret.*|service[_-]?account.*)\.json|.*_accessKeys\.csv",
)
_NAMES: dict[Clutter, re.Pattern[str]] = {
    "lock": _any_of(
        r".*\.(lock|lockb|lockfile)|.*[.-]lock\.(json|ya?ml|toml)",
        r"pylock\..*toml|go\.sum|npm-shrinkwrap\.json",
    ),
    "minified": _any_of(r".*[.-](min|bundle)\.(js|mjs|css)"),
    "generated": _any_of(
        r".*(_pb2(_grpc)?\.pyi?|\.pb\.(go|cc|h)|\.(g|freezed)\.dart|\.designer\.cs|\.generated\.\w+|\.(js|css)\.map)",
        r"PKG-INFO|objects\.inv|search[_-]?index.*\.(js|json)|(genindex(-\w+)?|py-modindex)\.html",
    ),
    "settings": _any_of(
        r"(.*[_-])?(requirements|constraints)([_-](dev|docs?|tests?|lock))?\.txt|robots\.txt",
        r"(package|composer|deno|bower|renovate|[tj]sconfig(\.\w+)?)\.json",
    ),
    "licence": _any_of(
        r"(LICEN[CS]E|COPYING|UNLICENSE)([.-](md|txt|rst|html|APACHE|MIT|BSD|LESSER)[\w.-]*)?",
        r"COPYRIGHT",
        r"(?-i:NOTICE|.*[_-]LICEN[CS]E)(\.(md|txt|rst))?",
    ),
}

_GENERATED_MARK = re.compile(
    rb"^\W*(@generated|(this (file|code) (is|was|has been) |code |file )?(auto-?|automatically )generated\b"
    rb"|(this (file|code) (is|was|has been)|code|file) generated\b"
    rb"|generated (by|from|with)\b|.*generated.*do not edit)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER_LINES = 10
_HEADER_BYTES = 1000
_MINIFIED_LINE = 250  # bytes, on average
_LEAST_MINIFIED_BYTES = 1000

# Each starts with fixed letters, which `re` finds quickly.
_KEYS = [
    re.compile(pattern)
    for pattern in (
        rb"PRIVATE KEY(?: BLOCK)?-----(?s:.{0,200}?)[A-Za-z0-9+/]{40}",
        rb"AKIA(?![A-Z0-9]*EXAMPLE)[A-Z0-9]{16}\b",
        rb"gh[opsu]_(?=\w*\d)[A-Za-z0-9]{36}\b",
        rb"github_pat_\w{60}",
        rb"hf_(?=[a-z]*[A-Z])(?=[A-Z]*[a-z])[A-Za-z]{34}\b",
        rb"sk-(?<![\w-]sk-)(?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Z])[\w-]{40}",
        rb"xox[abp]-\d{8,}-[\w-]{10}",
    )
]
# As in a .env file. A value of both letters and digits is seldom a placeholder.
_SECRET_SETTING = re.compile(
    rb"^[ \t-]*(export )?[\"']?\w{0,40}(password|passwd|secret|token|(api|access|secret|private)_?key)[\"']?"
    rb"[ \t]*[=:][ \t]*[\"']?(?=[^\s\"']{0,99}\d)(?=[^\s\"']{0,99}[a-z])[\w+/=!@#%^&*-]{8,}[\"']?[ \t\r]*$",
    re.IGNORECASE | re.MULTILINE,
)
_SETTINGS_EXTENSIONS = frozenset(["", *"bash bat cfg conf ini ps1 properties sh tf toml txt yaml yml zsh".split()])


def is_named_as_secret(base_name: str) -> bool:
    return _SECRET_NAME.fullmatch(base_name) is not None


def clutter_by_name(base_name: str) -> Clutter | None:
    if is_named_as_secret(base_name):
        return "secret"
    extension = extension_of(base_name)
    if extension in _PICTURES:
        return "picture"
    if extension in _BINARIES:
        return "binary"
    return next((kind for kind, pattern in _NAMES.items() if pattern.fullmatch(base_name)), None)


def _sets_a_secret(content: bytes) -> bool:
    lower = content.lower()
    has_a_word = any(word in lower for word in (b"passw", b"secret", b"token", b"key"))  # far quicker than the pattern
    return has_a_word and _SECRET_SETTING.search(content) is not None


def clutter_by_content(base_name: str, start: bytes, is_code: bool) -> Clutter | None:
    """`start` has a byte more than `LONGEST_CODE`, if the file does."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        start = start.decode("utf-16", "replace").encode()
    if b"\0" in start[:8000]:  # as git tells
        return "binary"
    if any(key.search(start) for key in _KEYS):
        return "secret"
    if extension_of(base_name) in _SETTINGS_EXTENSIONS and _sets_a_secret(start):
        return "secret"
    if not is_code:
        return None
    if len(start) > max(_LEAST_MINIFIED_BYTES, _MINIFIED_LINE * (start.count(b"\n") + 1)):
        return "minified"
    header = b"\n".join(start[:_HEADER_BYTES].split(b"\n")[:_HEADER_LINES])
    return "generated" if len(start) > LONGEST_CODE or _GENERATED_MARK.search(header) else None
