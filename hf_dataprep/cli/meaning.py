"""`meaning` and `meaning-tree`."""

import sys
from typing import Annotated

from typer import Argument, Option

import hf_dataprep as hd
from hf_dataprep.cli import options as shared
from hf_dataprep.errors import DataprepError, check_choice

_END, _VOCAB_SIZE, _MAX_SUBITEM, _SEED = 1048576, 4096, 10, 42


def meaning(
    out: shared.Out,
    start: Annotated[int, Option(metavar="N", help="The smallest meaning to draw.")] = 131072,
    end: Annotated[int, Option(metavar="N", help="Meanings in the map. Rows are drawn below it.")] = _END,
    size: Annotated[int, Option(metavar="N", help="How many to draw.")] = 32768,
    seed: shared.Seed = _SEED,
    vocab_size: Annotated[int, Option(metavar="N", help="Meanings below this are tokens.")] = _VOCAB_SIZE,
    max_subitem: Annotated[int, Option(metavar="N", help="The most children that a meaning has.")] = _MAX_SUBITEM,
    min_seq_len: Annotated[int, Option(metavar="N", help="Leave out shorter sequences.")] = 2,
    ground_truth: Annotated[
        bool, Option("--ground-truth", help="Add each token's depth, sibling position and ancestors.")
    ] = False,
    validation_share: Annotated[float, Option(metavar="F", help="Put this share in a validation split.")] = 0.0,
    disjoint: Annotated[bool, Option(help="Let the splits share no sequence.")] = True,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: Annotated[str, Option(hidden=True)] = "raise",  # every data command takes it, but no row here can be bad
    overwrite: shared.Overwrite = False,
) -> None:
    """Generate the synthetic meaning language."""
    check_choice("on_error", on_error, ("raise", "skip"))
    shared.check_out(out, overwrite)
    result = hd.generate_meaning(
        start,
        end,
        size,
        seed,
        vocab_size=vocab_size,
        max_subitem=max_subitem,
        min_seq_len=min_seq_len,
        ground_truth=ground_truth,
        validation_share=validation_share,
        disjoint=disjoint,
        workers=workers,
        engine=engine,
    )
    shared.finish(result, out, overwrite)


def meaning_tree(
    meaning: Annotated[int, Argument(metavar="MEANING", help="The root of the tree.")],
    location: Annotated[
        str | None, Option("--map", metavar="DIR|ID", help="Use the map of this output folder or Hub dataset.")
    ] = None,
    end: Annotated[int | None, Option(metavar="N", help=f"Or make a map of N meanings ({_END}).")] = None,
    vocab_size: Annotated[int | None, Option(metavar="N", help=f"Its tokens ({_VOCAB_SIZE}).")] = None,
    max_subitem: Annotated[int | None, Option(metavar="N", help=f"Its most children ({_MAX_SUBITEM}).")] = None,
    seed: Annotated[int | None, Option(metavar="N", help=f"Its seed ({_SEED}).")] = None,
    max_depth: Annotated[int | None, Option(metavar="N", help="Open only this many levels.")] = None,
) -> None:
    """Draw one meaning's tree."""
    given, defaults = (end, vocab_size, max_subitem, seed), (_END, _VOCAB_SIZE, _MAX_SUBITEM, _SEED)
    if location is None:
        values = [default if value is None else value for value, default in zip(given, defaults, strict=True)]
        meaning_map = hd.MeaningMap(*values)
    elif any(value is not None for value in given):
        raise DataprepError("--map brings its own --end, --vocab-size, --max-subitem and --seed. Leave those out.")
    else:
        meaning_map = hd.MeaningMap.from_pretrained(location)
    drawing = meaning_map.draw(meaning, max_depth=max_depth)
    try:
        drawing.encode(sys.stdout.encoding or "utf-8")
    except UnicodeEncodeError:
        drawing = drawing.translate(str.maketrans("├└│─", "|`|-"))
    print(drawing)
