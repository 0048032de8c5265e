"""`extend-vocab` and `add-merges`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hf_dataprep as hd
from hf_dataprep.cli import options as shared
from hf_dataprep.cli.reading import Sources, reads_files
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import check_file_destination

_WORDS_HELP = "A word on each line, with its frequency after a tab."
_START_HELP = "The first new id. The default is above every token and special token."
Pattern = Annotated[str | None, Option(metavar="NAME|REGEX", help="A rank file's pattern. The default is qwen.")]
LeadingSpace = Annotated[bool, Option("--leading-space", help="Also add each word with a space before it.")]


@reads_files
def extend_vocab(
    sources: Sources,
    base: Annotated[str, Argument(metavar="BASE", help="A tokenizer's folder, file or Hub id.")],
    out: shared.Out,
    words: Annotated[str | None, Option(metavar="FILE", help=_WORDS_HELP)] = None,
    corpus: Annotated[list[str] | None, Option(metavar="DATA", help="Or text to learn from. Repeatable.")] = None,
    new_tokens: Annotated[int | None, Option(metavar="N", help="How many tokens to learn from the corpus.")] = None,
    start_id: Annotated[int | None, Option(metavar="N", help=_START_HELP)] = None,
    resize_model: Annotated[
        str | None, Option(metavar="DIR|ID", help="The base's model, to resize and write beside the tokenizer.")
    ] = None,
    leading_space: LeadingSpace = False,
    max_token_length: Annotated[int | None, Option(metavar="BYTES", help="Learn no longer token.")] = None,
    split_digits: Annotated[
        bool | None, Option(help="Learn no token that joins a digit to anything. The default follows the base.")
    ] = None,
    pattern: Pattern = None,
    special_tokens: Annotated[
        list[str] | None,
        Option("--special-token", metavar="TEXT=ID", help="A special token of a rank file. Repeatable."),
    ] = None,
    held_out: Annotated[list[str] | None, Option(metavar="SOURCE", help="Text to measure the savings on.")] = None,
    control: Annotated[list[str] | None, Option(metavar="SOURCE", help="Text that should not change.")] = None,
    text_columns: shared.TextColumns = None,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Extend a tokenizer, and its model, from a word list or a corpus."""
    shared.check_out(out, overwrite, base, words, resize_model, *(corpus or ()), *(held_out or ()), *(control or ()))
    result = hd.extend_vocab(
        base,
        sources([words])[0] if words else None,
        corpus=sources(corpus),
        new_tokens=new_tokens,
        start_id=start_id,
        leading_space=leading_space,
        max_token_length=max_token_length,
        split_digits=split_digits,
        pattern=pattern,
        special_tokens=dict(map(_special_token, special_tokens)) if special_tokens else None,
        held_out=sources(held_out),
        control=sources(control),
        resize_model=resize_model,
        text_columns=text_columns,
        workers=workers,
        engine=engine,
        on_error=on_error,
    )
    shared.finish(result, out, overwrite)


def _special_token(argument: str) -> tuple[str, int]:
    text, _, token_id = argument.rpartition("=")
    if not text or not token_id.isdecimal():
        raise DataprepError(f"--special-token takes TEXT=ID, as in '<|endoftext|>=50256'; got {argument!r}.")
    return text, int(token_id)


@reads_files
def add_merges(
    sources: Sources,
    ranks: Annotated[Path, Argument(metavar="INPUT", help="The base's rank file.")],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The file of new ranks to write.")],
    words: Annotated[str, Argument(metavar="VOCAB", help=_WORDS_HELP)],
    start_id: Annotated[int | None, Option("--start_id", "--start-id", metavar="N", help=_START_HELP)] = None,
    leading_space: LeadingSpace = False,
    pattern: Pattern = None,
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Write the new ranks for a word list, as Qwen's add_merges.py does."""
    from hf_dataprep.bpe.formats.files import sniff

    check_file_destination(output, overwrite, [ranks, words])
    if sniff(ranks) != "tiktoken":
        raise DataprepError(f"{ranks} is not a rank file (`base64 rank` on each line). Use extend-vocab for others.")
    listed = sources([words])[0]
    result = hd.extend_vocab(
        ranks, listed, start_id=start_id, leading_space=leading_space, pattern=pattern, on_error=on_error
    )
    result.save_ranks(output, overwrite)
    for row in result.report["skipped_rows"]:  # there is no report to list them in
        print(f"{row['place']}: left out {row['word']!r}: {row['reason']}")
    print(f"{result}\nWrote {output}")
