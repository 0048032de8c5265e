"""`MeaningMap`: the hierarchy of the language, as users see it and as it is saved."""

import json
from collections.abc import Iterator
from dataclasses import astuple, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias, TypedDict, cast

import numpy as np
import safetensors
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel
from hf_dataprep.core.options import init_takes
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.meaning.options import ALGORITHM_VERSION, MapOptions
from hf_dataprep.meaning.trees import Hierarchy, grow, spell, trace

MAP_FILE = "meaning_map.safetensors"
FORMAT_VERSION = 1
_HEADER_KEY = "meaning_map"  # all is under one key, since safetensors writes several in no fixed order


def write_map(folder: Path, options: MapOptions, hierarchy: Hierarchy) -> None:
    """As one safetensors file: the arrays `offsets` and `children`, and a JSON header."""
    arrays: dict[str, NDArray[np.integer]] = {"offsets": hierarchy.offsets, "children": hierarchy.children}
    header = {
        "format_version": FORMAT_VERSION,
        **options.settings(),
        "digest": _digest(options, hierarchy.offsets, hierarchy.children),
    }

    # safetensors leaves a file readable by its owner alone, so note the mode that any other new file gets.
    path = folder / MAP_FILE
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, path, metadata={_HEADER_KEY: json.dumps(header)})
    except safetensors.SafetensorError as error:  # a full disk, for one
        raise OSError(str(error)) from None
    path.chmod(usual_mode)


def _read_map(location: PathOrUrl) -> tuple[MapOptions, Hierarchy]:
    path = local_folder(location, "meaning map", [MAP_FILE], "dataset") / MAP_FILE
    if not path.is_file():
        raise DataprepError(f"{location} has no {MAP_FILE}. Give a folder that `hf-dataprep meaning` wrote.")

    header = _read_header(path)
    options = _options_in(header, path)
    offsets, children = _read_arrays(path, options.num_meanings)
    if header.get("digest") != _digest(options, offsets, children):
        raise _damaged(path, "its digest does not match")
    if not _is_hierarchy(offsets, children, options.vocab_size, options.max_subitem):
        raise _damaged(path, "its children do not form trees")
    return options, Hierarchy.from_children(offsets, children, options.vocab_size)


def _read_header(path: Path) -> dict[str, object]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        header = json.loads(metadata.get(_HEADER_KEY, "{}"))
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise _damaged(path, str(error)) from None

    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise DataprepError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade hf_dataprep.")
    return header


def _options_in(header: dict[str, object], path: Path) -> MapOptions:
    values = {field.name: header.get(field.name) for field in fields(MapOptions)}
    try:
        return MapOptions(**values)  # type: ignore[arg-type]  # it checks their types itself
    except DataprepError as error:
        raise DataprepError(f"{path} cannot be opened. {error}") from None


def _read_arrays(path: Path, num_meanings: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            offsets = file.get_tensor("offsets")
            children = file.get_tensor("children")
    except (safetensors.SafetensorError, OSError, TypeError) as error:  # the last for a type that NumPy lacks
        raise _damaged(path, str(error)) from None

    offsets_fit = offsets.dtype == np.int64 and offsets.shape == (num_meanings + 1,)
    children_fit = children.dtype == np.int32 and children.ndim == 1
    if not (offsets_fit and children_fit):
        raise _damaged(path, "its arrays do not fit its header")
    return offsets, children


def _digest(options: MapOptions, offsets: NDArray[np.int64], children: NDArray[np.int32]) -> str:
    digest = xxhash.xxh3_128(json.dumps(astuple(options)).encode())
    digest.update(offsets.data)
    digest.update(children.data)
    return digest.hexdigest()


def _damaged(path: Path, cause: str) -> DataprepError:
    return DataprepError(f"{path} is damaged: {cause.rstrip('.')}. Fetch or write it again.")


@kernel
def _is_hierarchy(offsets: NDArray[np.int64], children: NDArray[np.int32], vocab_size: int, max_subitem: int) -> bool:
    """Kernels check no bounds, so they must never meet a stray index, a cycle or a length that overflows."""
    tokens_have_children = offsets[0] != 0 or offsets[vocab_size] != 0
    if tokens_have_children or offsets[-1] != len(children):
        return False

    for meaning in range(len(offsets) - 1):
        first_edge = offsets[meaning]
        stop_edge = offsets[meaning + 1]
        if not first_edge <= stop_edge <= min(first_edge + max_subitem, len(children)):
            return False

        # Children add up to at most their parent, so no sequence is longer than its meaning's number.
        total = 0
        for edge in range(first_edge, stop_edge):
            child = children[edge]
            total += child
            if not 0 < child < meaning or total > meaning:
                return False
    return True


class Tree(NamedTuple):
    """A token has no children, and neither has a meaning whose candidates were all discarded."""

    meaning: int
    children: tuple["Tree", ...]


class TokenTruth(TypedDict):
    """Each list has an entry for every token of a sequence."""

    depth: list[int]
    sibling_position: list[int]
    ancestors: list[list[int]]


class _State(TypedDict):
    """What a map is pickled as."""

    version: str
    options: tuple[int, ...]
    arrays: tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]] | None


class MeaningMap:
    """Meanings below `vocab_size` are tokens. Each other one stands for up to `max_subitem` smaller meanings, in order.

    Only children and lengths are held; sequences are spelled out on demand.

    Example:
        meanings = hd.MeaningMap(num_meanings=40, vocab_size=8, max_subitem=4)
        meanings.sequence(20)  # [1, 4, 6, 3]
        print(meanings.draw(20))
    """

    @init_takes(MapOptions)
    def __init__(self, options: MapOptions) -> None:
        hierarchy, _ = grow(options)
        self._hold(options, hierarchy, is_stored=False)

    @classmethod
    def from_pretrained(cls, location: PathOrUrl) -> "MeaningMap":
        """The map in an output folder, or in its copy on the Hub.

        Example:
            hd.MeaningMap.from_pretrained("user/meaning").tree(200_000)
        """
        options, hierarchy = _read_map(location)
        return cls._around(options, hierarchy, is_stored=True)

    @classmethod
    def _around(cls, options: MapOptions, hierarchy: Hierarchy, *, is_stored: bool) -> "MeaningMap":
        """A map of a hierarchy that exists already."""
        meaning_map = cls.__new__(cls)
        meaning_map._hold(options, hierarchy, is_stored=is_stored)
        return meaning_map

    def _hold(self, options: MapOptions, hierarchy: Hierarchy, *, is_stored: bool) -> None:
        self.num_meanings = options.num_meanings
        self.vocab_size = options.vocab_size
        self.max_subitem = options.max_subitem
        self.seed = options.seed
        self._options = options
        self._hierarchy = hierarchy  # the rest of this package reads it too
        self._is_stored = is_stored

    def __getstate__(self) -> _State:
        """Growing a map again is quicker than hashing or sending it. But a stored one may be from another release."""
        hierarchy = self._hierarchy
        arrays = (hierarchy.offsets, hierarchy.children, hierarchy.lengths) if self._is_stored else None
        return {"version": ALGORITHM_VERSION, "options": astuple(self._options), "arrays": arrays}

    def __setstate__(self, state: _State) -> None:
        options = MapOptions(*state["options"])
        if state["arrays"] is None:
            hierarchy, _ = grow(options)
            self._hold(options, hierarchy, is_stored=False)
        else:
            self._hold(options, Hierarchy(*state["arrays"], options.vocab_size), is_stored=True)

    def __deepcopy__(self, memo: dict[int, object]) -> "MeaningMap":
        return self  # it never changes, and streaming datasets copy themselves at every step

    def __len__(self) -> int:
        return self.num_meanings

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self._options.settings().items())
        return f"MeaningMap({arguments})"

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The length of every meaning's sequence, read-only."""
        view = self._hierarchy.lengths.view()
        view.flags.writeable = False
        return view

    @cached_property
    def max_length(self) -> int:
        """The length of the longest sequence."""
        return int(self._hierarchy.lengths.max())

    @cached_property
    def max_depth(self) -> int:
        """The most ancestors that any token has."""
        return self._hierarchy.max_depth()

    def length(self, meaning: int) -> int:
        """`len(self.sequence(meaning))`, without spelling it out."""
        return int(self._hierarchy.lengths[self._checked(meaning)])

    def children(self, meaning: int) -> list[int]:
        """The meanings that it stands for. A token has none."""
        return self._hierarchy.children_of(self._checked(meaning)).tolist()

    def sequence(self, meaning: int) -> list[int]:
        """Its tokens: its children's sequences, joined."""
        sequences = spell(self._hierarchy, np.array([self._checked(meaning)]))
        return sequences.tokens.tolist()

    def ground_truth(self, meaning: int) -> TokenTruth:
        """Each token's `depth`, `sibling_position` and `ancestors` (root first)."""
        truth = trace(self._hierarchy, np.array([self._checked(meaning)]))
        return {
            "depth": truth.depth.tolist(),
            "sibling_position": truth.sibling_position.tolist(),
            "ancestors": [truth.ancestors[start:stop].tolist() for start, stop in pairwise(truth.ancestor_starts)],
        }

    def tree(self, meaning: int) -> Tree:
        """Nested named tuples `(meaning, children)`."""
        meaning = self._checked(meaning)
        return Tree(meaning, tuple(self.tree(child) for child in self.children(meaning)))

    def draw(self, meaning: int, *, max_depth: int | None = None) -> str:
        """The tree as text. A meaning made only of tokens, or one at `max_depth`, shows its sequence on one line."""
        if max_depth is None:
            max_depth = self.num_meanings  # deeper than any tree
        levels = check_whole("max_depth", max_depth, 0)
        return "\n".join(self._lines(self._checked(meaning), levels))

    def _lines(self, meaning: int, levels: int) -> Iterator[str]:
        if meaning < self.vocab_size:
            yield str(meaning)
            return

        children = self.children(meaning)
        if levels == 0 or all(child < self.vocab_size for child in children):
            tokens = " ".join(map(str, self.sequence(meaning)))
            yield f"<{meaning}> {tokens or '(empty)'}"
            return

        yield f"<{meaning}>"
        for position, child in enumerate(children):
            is_last = position == len(children) - 1
            branch = "└── " if is_last else "├── "
            indent = "    " if is_last else "│   "
            heading, *lines_below = self._lines(child, levels - 1)
            yield branch + heading
            for line in lines_below:
                yield indent + line

    def _checked(self, meaning: object) -> int:
        """A plain int in the map. The `meaning` of a row of `MeaningDataset` is a tensor of no dimensions."""
        if getattr(meaning, "ndim", None) == 0 and hasattr(meaning, "item"):
            meaning = meaning.item()
        return check_whole("meaning", meaning, 0, self.num_meanings - 1)


class HasMap(Protocol):
    """The result of `generate_meaning`, or a `MeaningDataset`."""

    map: MeaningMap


MapLike: TypeAlias = MeaningMap | HasMap | PathOrUrl


def as_map(given: MapLike) -> MeaningMap:
    held = getattr(given, "map", given)
    if isinstance(held, MeaningMap):
        return held
    return MeaningMap.from_pretrained(cast(PathOrUrl, given))  # which refuses anything else
