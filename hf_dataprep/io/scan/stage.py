"""The contract between a job and the scan.

@dataclass(frozen=True)
class CountWords(Stage[Batch, int]):
    label = "Counting"
    separator: str

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[int]:
        return Outcome(sum(len(text.split(self.separator)) for text in batch.texts.to_pylist()))

total = sum(scanned.value for scanned in corpus.scan(CountWords(" ")))
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Literal, TypeVar, get_args, get_type_hints

from hf_dataprep.io.formats.texts import check_text_columns
from hf_dataprep.io.rows.problems import Problem
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.scratch import Scratch

Value = TypeVar("Value")
Item = TypeVar("Item")
BatchKind = TypeVar("BatchKind", bound=Batch, contravariant=True)


@dataclass(frozen=True)
class Outcome(Generic[Value]):
    """What a stage makes of one batch."""

    value: Value
    rejected: Mapping[int, Problem] = field(default_factory=dict)  # by index in the batch; the ledger counts them
    other_files: Collection[str] = ()  # paths or URLs that it read or looked for, such as pictures


@dataclass(frozen=True)
class Work(ABC):
    """Something that workers do. Its fields are its cache key, so they must be all that its values depend on.

    A field is anything that `fingerprint` takes. What is derived from the fields, and costly, is a `cached_property`.

    Its values may be stored and read back, by the type that its method is annotated with. That type is built from
    numbers, strings, bytes, NumPy arrays, `Scratch`, lists, dicts, named tuples and dataclasses.
    """

    label: ClassVar[str]  # for the progress bar

    def __getstate__(self) -> dict[str, object]:
        """Only the fields travel to Ray's workers, which rebuild what was cached."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self)}

    def prepare(self) -> None:  # noqa: B027 (it is optional)
        """Build what is costly before the threads start, so that they do not each build it."""


@dataclass(frozen=True)
class Stage(Work, Generic[BatchKind, Value]):
    """Turns a batch into a value. Small values are returned, and bulky ones go to `scratch`."""

    # With "texts", a row whose text cannot be had counts as unreadable. With "rows", texts are not looked at.
    reads: ClassVar[Literal["texts", "rows"]] = "texts"

    # Whether it may know a batch by its `digest`. A block that such a stage has seen is then parsed again only if its
    # texts are asked for. The stage must reject no rows.
    may_skip_texts: ClassVar[bool] = False

    # Whether its checkpoints outlast the run, for later jobs on the same input. Only for small values.
    is_kept: ClassVar[bool] = False

    @abstractmethod
    def process(self, batch: BatchKind, scratch: Scratch) -> Outcome[Value]: ...

    def expects_text(self, columns: Sequence[str], text_columns: Sequence[str] | None) -> bool:
        """Whether rows with these columns should have text. Those of a count table, say, should not."""
        return self.reads == "texts"

    def check_columns(self, label: str, columns: Sequence[str], text_columns: Sequence[str] | None) -> None:
        """Refuse an input that lacks what this stage needs. It is called once for each, early."""
        if self.expects_text(columns, text_columns):
            check_text_columns(label, columns, text_columns)

    @property
    def value_type(self) -> type[Value]:
        value_type: type[Value] = get_args(get_type_hints(self.process)["return"])[0]
        return value_type


@dataclass(frozen=True)
class CombiningStage(Stage[BatchKind, Value]):
    """A stage whose values add up, such as counts. A checkpoint stores sums, which are far smaller."""

    @abstractmethod
    def combine(self, values: Sequence[Value]) -> Value:
        """One value that stands for these, which are in order. It may reuse their memory."""

    @property
    def batches_combined(self) -> int:
        return 16


@dataclass(frozen=True)
class Task(Work, Generic[Item, Value]):
    """Work on something other than a batch. An item is anything that `fingerprint` takes."""

    @abstractmethod
    def run(self, item: Item, scratch: Scratch) -> Value: ...

    @property
    def value_type(self) -> type[Value]:
        value_type: type[Value] = get_type_hints(self.run)["return"]
        return value_type
