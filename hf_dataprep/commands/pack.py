"""`pack`, which can also print chats as the model will see them."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, cast

from hf_dataprep.commands.base import Keywords, OtherFiles
from hf_dataprep.commands.folder import CorpusCommand
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.source import Source, shared_among
from hf_dataprep.jobs.table import Job
from hf_dataprep.options import Option
from hf_dataprep.options.common import WRITING
from hf_dataprep.terminal import print_styled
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
    show: Annotated[int, Option("Print N rows, with the learned tokens highlighted.", role="runtime", least=0)] = 0

    def keywords(self, job: Job, given: Keywords) -> Keywords:
        """The reading flags hold for the named files, for the mix file, and for the files that it lists."""
        chats = [self.source(location) for location in self.data or ()]
        if given.get("replay"):
            replay = [self.source(location) for location in cast(list[str], given["replay"])]
            everything = [*chats, *replay]
            sources = {"chats": _shared_among(chats, everything) or None, "replay": _shared_among(replay, everything)}
            return given | sources
        if given.get("mix") is None:
            return given | {"chats": _shared_among(chats, chats) or None}

        from hf_dataprep.packing.mix import read_mix

        mix = self.source(cast(str, given["mix"]))
        all_chats = [*chats, *read_mix(mix).sources]
        return given | {"chats": _shared_among(chats, all_chats) or None, "mix": mix}

    @classmethod
    def listed_inputs(cls, values: Mapping[str, object]) -> list[str]:
        if values.get("mix") is None:
            return []
        from hf_dataprep.packing.mix import read_mix

        mix = Source(str(values["mix"]), encoding=cast(str | None, values.get("encoding")))
        return [os.fsdecode(source.location) for source in read_mix(mix).sources]

    def run(self, job: Job, given: Keywords) -> OtherFiles:
        if not self.out and not self.show:
            raise DataprepError("Give `out`, or `show=N` for a preview.")
        if self.show:
            self._print_chats(PackOptions(**self.keywords(job, given)))  # type: ignore[arg-type]  # it checks them
        return super().run(job, given) if self.out else None

    def _print_chats(self, options: PackOptions) -> None:
        from hf_dataprep.trainset.preview import show_chats

        for chat in show_chats(options, self.show, in_colour=sys.stdout.isatty()):
            print_styled(chat)


def _shared_among(sources: list[Source], all_chats: list[Source]) -> list[Source]:
    """Flags that were given once for several files may not be meant for each."""
    locations = [source.location for source in all_chats]
    return [shared_among(source, locations) for source in sources]
