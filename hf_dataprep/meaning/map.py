"""`MeaningMap`: the hierarchy of the language, as users see it."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import check_whole
from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.meaning.options import ALGORITHM_VERSION, MapOptions
from hf_dataprep.meaning.trees.growing import grow
from hf_dataprep.meaning.trees.hierarchy import Hierarchy
from hf_dataprep.meaning.trees.map_file import read_map
from hf_dataprep.meaning.trees.spelling import spell, trace
from hf_dataprep.options import init_takes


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
        options, hierarchy = read_map(location)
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
