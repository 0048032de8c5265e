"""What every data command does around its job: lock `--out`, keep finished shards, and clear them on success."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Annotated, Any

from typer import Option

from hf_dataprep.cli.options import add_options, check_out
from hf_dataprep.engine.choice import Engine
from hf_dataprep.errors import DataprepError
from hf_dataprep.io import places
from hf_dataprep.io.folders import remove_leftovers

WORK_FOLDER = ".hf-dataprep-work"
RayAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="The Ray cluster to join.")]
WorkDir = Annotated[
    str | None, Option(metavar="PATH", help=f"For finished shards. The default is {WORK_FOLDER} beside --out.")
]


def resumable(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(
        *, ray_address: str | None = None, work_dir: str | None = None, engine: str = "local", **options: Any
    ) -> None:
        if not (out := options.get("out")):
            return command(engine=engine, **options)
        import xxhash

        if places.is_remote(out):
            check_out(out, True)  # a whole bucket has no place beside it for the lock
        destination = places.absolute(out)
        work = places.absolute(work_dir or f"{os.path.dirname(destination)}/{WORK_FOLDER}")
        if f"{work}/".startswith(f"{destination}/"):
            raise DataprepError("--work-dir cannot be inside --out.")
        name = xxhash.xxh3_64_hexdigest(destination.encode(errors="replace"))
        chosen = Engine(engine, address=ray_address, work_dir=work, run_name=name)
        with places.exclusive(out):
            if not places.is_remote(out):
                remove_leftovers(out)
            try:
                command(engine=chosen, **options)
                places.remove(f"{work}/runs/{name}/")
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                raise DataprepError(
                    f"No space left for {work}. Free some and run again, which goes on from the finished shards, or "
                    "choose another --work-dir."
                ) from None
            finally:
                _remove_if_empty(work)
        return None

    return add_options(run, command, ray_address=(RayAddress, None), work_dir=(WorkDir, None))


def _remove_if_empty(work: str) -> None:
    if not places.is_remote(work):
        for folder in (f"{work}/runs", work):
            with suppress(OSError):
                os.rmdir(folder)
