"""`meaning` and `meaning-tree`."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from hf_dataprep.commands.base import Command, Keywords
from hf_dataprep.commands.folder import FolderCommand
from hf_dataprep.errors import DataprepError
from hf_dataprep.jobs.table import Job
from hf_dataprep.meaning.options import DrawOptions
from hf_dataprep.options import Option
from hf_dataprep.options.common import OnErrorChoice

if TYPE_CHECKING:
    from hf_dataprep.meaning.map import MeaningMap

_IN_ASCII = str.maketrans("├└│─", "|`|-")


@dataclass(frozen=True, kw_only=True)
class MeaningCommand(FolderCommand):
    on_error: Annotated[
        OnErrorChoice, Option("Every command that writes rows takes it, but none here can be bad.", is_hidden=True)
    ] = "raise"


@dataclass(frozen=True, kw_only=True)
class MeaningTreeCommand(Command):
    meaning: Annotated[int, Option("The root of the tree.", is_argument=True)]
    location: Annotated[
        str | None, Option("Use the map of this output folder or Hub dataset.", role="artifact", flags=("--map",))
    ] = None
    end: Annotated[int | None, Option(f"Or make a map of N meanings ({DrawOptions.end}).")] = None
    vocab_size: Annotated[int | None, Option(f"Its tokens ({DrawOptions.vocab_size}).")] = None
    max_subitem: Annotated[int | None, Option(f"Its most children ({DrawOptions.max_subitem}).")] = None
    seed: Annotated[int | None, Option(f"Its seed ({DrawOptions.seed}).")] = None
    max_depth: Annotated[int | None, Option("Open only this many levels.", least=0)] = None

    def run(self, job: Job, given: Keywords) -> None:
        drawing = self._map().draw(self.meaning, max_depth=self.max_depth)
        try:
            drawing.encode(sys.stdout.encoding or "utf-8")
        except UnicodeEncodeError:
            drawing = drawing.translate(_IN_ASCII)
        print(drawing)

    def _map(self) -> "MeaningMap":
        from hf_dataprep.meaning.map import MeaningMap

        flags = {"end": self.end, "vocab_size": self.vocab_size, "max_subitem": self.max_subitem, "seed": self.seed}
        given = {name: value for name, value in flags.items() if value is not None}
        if self.location is not None:
            if given:
                raise DataprepError(
                    "`location` brings its own `end`, `vocab_size`, `max_subitem` and `seed`. Leave those out."
                )
            return MeaningMap.from_pretrained(self.location)

        # These flags are a dataset's options, so they get that dataset's map, and its messages.
        options = DrawOptions(start=0, **given)  # type: ignore[arg-type]
        return MeaningMap(options.end, options.vocab_size, options.max_subitem, options.seed)
