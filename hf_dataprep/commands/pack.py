"""`pack`, which can also print chats as the model will see them."""

import sys
from dataclasses import dataclass, replace
from typing import Annotated, cast

from hf_dataprep.commands.base import Keywords
from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.source import Source, are_several_kinds
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import WRITING
from hf_dataprep.trainset.options import PackOptions


@dataclass(frozen=True, kw_only=True)
class PackCommand(CorpusCommand):
    data: Annotated[
        list[str] | None,
        Option("Files, globs, folders, URLs or Hub datasets. --mix needs none.", role="data", is_argument=True),
    ] = None
    out: Annotated[
        str | None, Option("The folder to write, or its URL. --show needs none.", role="output folder", topic=WRITING)
    ] = None  # type: ignore[assignment]  # only this command can do without a folder
    show: Annotated[int, Option("Print N chats, with the learned tokens highlighted.", role="runtime", least=0)] = 0

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """The reading flags hold for the named files, for the mix file, and for the files that it lists."""
        chats = [self.source(location) for location in self.data or ()]
        if given.get("mix") is None:
            return given | {"chats": _shared_among(chats, chats) or None}

        from hf_dataprep.packing.mix import read_mix

        mix = self.source(cast(str, given["mix"]))
        all_chats = [*chats, *(entry.source for entry in read_mix(mix))]
        [mix] = _shared_among([mix], all_chats)
        return given | {"chats": _shared_among(chats, all_chats) or None, "mix": mix}

    def run(self, job: Job, given: Keywords) -> None:
        if not self.out and not self.show:
            raise DataprepError("Give `out`, or `show=N` for a preview.")
        if self.show:
            self._print_chats(PackOptions(**self.keywords(job, given)))  # type: ignore[arg-type]  # it checks them
        if self.out:
            super().run(job, given)

    def _print_chats(self, options: PackOptions) -> None:
        from hf_dataprep.trainset.preview import show_chats

        for chat in show_chats(options, self.show, in_colour=sys.stdout.isatty()):
            print(chat)


def _shared_among(sources: list[Source], all_chats: list[Source]) -> list[Source]:
    """Flags that were given once for several kinds of file may not be meant for each."""
    is_shared = are_several_kinds([source.location for source in all_chats])
    return [replace(source, is_shared=is_shared) for source in sources]
