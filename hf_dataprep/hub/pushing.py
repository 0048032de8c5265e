"""`push`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.hub.options import PushOptions
from hf_dataprep.hub.outcome import Pushed
from hf_dataprep.options import takes

if TYPE_CHECKING:
    from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer
    from hf_dataprep.dsir.auto import DSIRModel


class _Savable(Protocol):
    def save(self, folder: Path) -> object: ...


@takes(PushOptions)
def push(options: PushOptions) -> Pushed:
    """Publish a job's result, its folder, a `DSIRModel` or a `ManaTokenizer`.

    In a repository that exists, our earlier files and our part of the card are replaced, and the rest is kept.

    Example:
        print(hd.push("picked", "me/legal-text", license="cc-by-4.0"))
    """
    from hf_dataprep.hub.upload import Upload

    with _as_folder(options.artifact) as folder:
        upload = Upload(folder, options)
        return upload.preview() if options.dry_run else upload.send()


@contextmanager
def _as_folder(artifact: object) -> Iterator[Path]:
    """Anything that is not a folder yet is saved to a temporary one."""
    if isinstance(artifact, str | os.PathLike):
        yield Path(artifact).expanduser()
        return
    result = _as_result(cast("DSIRModel", artifact))
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-") as scratch:
        folder = Path(scratch) / "folder"
        result.save(folder)
        yield folder


def _as_result(artifact: object) -> _Savable:
    """Kinds are told by their attributes, since an object loaded as remote code has a class of its own."""
    if hasattr(artifact, "report") and hasattr(artifact, "save"):
        return cast(_Savable, artifact)
    if hasattr(artifact, "target_counts"):
        from hf_dataprep.dsir.fitting import as_result

        return as_result(cast("DSIRModel", artifact))
    if isinstance(getattr(artifact, "spec", None), dict) and hasattr(artifact, "save_pretrained"):
        from hf_dataprep.bpe.publishing import TokenizerArtifact

        return TokenizerArtifact(cast("ManaTokenizer", artifact))
    raise DataprepError(
        f"push takes a job's result or folder, or our model or tokenizer; got {type(artifact).__name__}."
    )
