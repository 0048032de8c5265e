"""`MeaningMap`: the hierarchy of the language."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.folders import Location
from hf_dataprep.meaning.expansion import expand, trace
from hf_dataprep.meaning.growing import Arrays, greatest_depth, grow
from hf_dataprep.meaning.options import ALGORITHM_VERSION, check_map
from hf_dataprep.meaning.storage import MapOptions, read_map


class Tree(NamedTuple):
    """A token has no children, and neither has a meaning whose candidates were all discarded."""

    meaning: int
    children: tuple["Tree", ...]


class MeaningMap:
    """Meanings below `vocab_size` are tokens. Each other one stands for up to `max_subitem` smaller meanings, in order.

    Only children and lengths are held; sequences are expanded on demand.

    Example:
        meanings = hd.MeaningMap(num_meanings=40, vocab_size=8, max_subitem=4)
        meanings.sequence(20)  # [1, 4, 6, 3]
        print(meanings.draw(20))
    """

    def __init__(
        self, num_meanings: int = 1048576, vocab_size: int = 4096, max_subitem: int = 10, seed: int = 42
    ) -> None:
        options = check_map("num_meanings", num_meanings, vocab_size, max_subitem, seed)
        try:
            self._adopt(options, grow(*options), is_stored=False)
        except MemoryError:
            raise DataprepError(
                f"A map of {options[0]:,} meanings did not fit in memory. Lower end (num_meanings) or max_subitem."
            ) from None

    def _adopt(self, options: MapOptions, arrays: Arrays, is_stored: bool) -> None:
        self.num_meanings, self.vocab_size, self.max_subitem, self.seed = self._options = options
        self._arrays, self._is_stored = arrays, is_stored

    @classmethod
    def from_pretrained(cls, location: Location) -> "MeaningMap":
        """The map in an output folder, or in its copy on the Hub.

        Example:
            hd.MeaningMap.from_pretrained("user/meaning").tree(200_000)
        """
        loaded = cls.__new__(cls)
        loaded._adopt(*read_map(location), is_stored=True)
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """Drawing a map again is quicker than hashing or sending it. A stored one may come from another release."""
        arrays = tuple(self._arrays) if self._is_stored else None
        return {"version": ALGORITHM_VERSION, "options": self._options, "arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options, arrays = state["options"], state["arrays"]
        self._adopt(options, Arrays(*arrays) if arrays else grow(*options), is_stored=bool(arrays))

    def __deepcopy__(self, memo: dict[int, Any]) -> "MeaningMap":
        return self  # it never changes, and streaming datasets copy themselves at every step

    def __len__(self) -> int:
        return self.num_meanings

    def __repr__(self) -> str:
        return "MeaningMap(num_meanings={}, vocab_size={}, max_subitem={}, seed={})".format(*self._options)

    @property
    def lengths(self) -> np.ndarray:
        """The length of every meaning's sequence, read-only."""
        view = self._arrays.lengths.view()
        view.flags.writeable = False
        return view

    @cached_property
    def max_length(self) -> int:
        """The length of the longest sequence."""
        return int(self._arrays.lengths.max())

    @cached_property
    def max_depth(self) -> int:
        """The most ancestors that any token has."""
        return int(greatest_depth(*self._arrays))

    def _check(self, meaning: Any) -> int:
        is_tensor_item = getattr(meaning, "ndim", None) == 0
        return check_whole("meaning", meaning.item() if is_tensor_item else meaning, 0, self.num_meanings - 1)

    def length(self, meaning: int) -> int:
        """`len(self.sequence(meaning))`, without expanding it."""
        return int(self._arrays.lengths[self._check(meaning)])

    def children(self, meaning: int) -> list[int]:
        """The meanings that it stands for. A token has none."""
        meaning, offsets = self._check(meaning), self._arrays.offsets
        return self._arrays.children[offsets[meaning] : offsets[meaning + 1]].tolist()

    def sequence(self, meaning: int) -> list[int]:
        """Its tokens: its children's sequences, joined."""
        return expand(self._arrays, self.vocab_size, np.array([self._check(meaning)]))[0].tolist()

    def ground_truth(self, meaning: int) -> dict[str, list]:
        """Each token's `depth`, `sibling_position` and `ancestors` (root first)."""
        truth = trace(self._arrays, self.vocab_size, np.array([self._check(meaning)]))
        return {
            "depth": truth.depth.tolist(),
            "sibling_position": truth.sibling_position.tolist(),
            "ancestors": [truth.ancestors[first:stop].tolist() for first, stop in pairwise(truth.ancestor_starts)],
        }

    def tree(self, meaning: int) -> Tree:
        """Nested named tuples `(meaning, children)`."""
        return Tree(self._check(meaning), tuple(map(self.tree, self.children(meaning))))

    def draw(self, meaning: int, *, max_depth: int | None = None) -> str:
        """The tree as text. A meaning made only of tokens, or one at `max_depth`, shows its sequence on one line."""
        levels = self.num_meanings if max_depth is None else check_whole("max_depth", max_depth, 0)
        return "\n".join(self._lines(self._check(meaning), levels))

    def _lines(self, meaning: int, levels: int) -> Iterator[str]:
        children = self.children(meaning)
        if meaning < self.vocab_size:
            yield str(meaning)
        elif not levels or all(child < self.vocab_size for child in children):
            yield f"<{meaning}> {' '.join(map(str, self.sequence(meaning))) or '(empty)'}"
        else:
            yield f"<{meaning}>"
            for number, child in enumerate(children, 1):
                first, rest = ("└── ", "    ") if number == len(children) else ("├── ", "│   ")
                for place, line in enumerate(self._lines(child, levels - 1)):
                    yield (rest if place else first) + line
