"""`train-tokenizer` and `tokenize`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import hf_dataprep as hd
from hf_dataprep.cli import options as shared
from hf_dataprep.cli.reading import Sources, reads_files
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import check_file_destination


@reads_files
def train_tokenizer(
    sources: Sources,
    data: shared.Data,
    out: shared.Out,
    vocab_size: Annotated[int, Option(metavar="N", help="All entries, special tokens included.")] = 32768,
    pattern: Annotated[str | None, Option(metavar="NAME|REGEX", help="persian (default), gpt4, qwen or gpt2.")] = None,
    special_tokens: Annotated[
        list[str] | None,
        Option(
            "--special-token", metavar="TEXT", help="In place of the four usual ones. Repeat it, or give '' for none."
        ),
    ] = None,
    cap_divisor: Annotated[int, Option(metavar="N", help="A round takes at most 1/N of what remains.")] = 2,
    max_batch_size: Annotated[int, Option(metavar="N", help="Pairs in a round: 0 is no limit, 1 classic BPE.")] = 0,
    stop_list_size: Annotated[int, Option(metavar="N", help="Give the N commonest chunks their own ids.")] = 0,
    freq_cutoff: Annotated[int, Option(metavar="N", help="Leave out chunks seen fewer times.")] = 1,
    max_token_length: Annotated[int | None, Option(metavar="BYTES", help="Learn no longer token.")] = None,
    memory_limit: Annotated[str | None, Option(metavar="SIZE", help="Drop rare chunks to fit, as in 4GB.")] = None,
    held_out: Annotated[list[str] | None, Option(metavar="SOURCE", help="Text to measure the result on.")] = None,
    held_out_share: Annotated[float | None, Option(metavar="F", help="Or keep this share of DATA for that.")] = None,
    compare: Annotated[list[str] | None, Option(metavar="TOKENIZER", help="Measure this one too. Repeatable.")] = None,
    save_counts: Annotated[
        Path | None, Option(metavar="FILE", help="Write the chunk counts, to train on again.")
    ] = None,
    text_columns: shared.TextColumns = None,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a Mana tokenizer on text or on a count table."""
    from hf_dataprep.bpe.mana.spec import SPECIAL_TOKENS

    shared.check_out(out, overwrite, *data, *(held_out or ()), *(compare or ()))
    shared.check_apart(out, save_counts, "--save-counts")
    if save_counts:
        check_file_destination(save_counts, overwrite, data)
    if held_out and held_out_share is not None:
        raise DataprepError("Give only one of --held-out and --held-out-share.")
    result = hd.train_tokenizer(
        sources(data),
        vocab_size,
        pattern=pattern,
        special_tokens=list(filter(None, special_tokens or SPECIAL_TOKENS)),
        cap_divisor=cap_divisor,
        max_batch_size=max_batch_size,
        stop_list_size=stop_list_size,
        freq_cutoff=freq_cutoff,
        max_token_length=max_token_length,
        memory_limit=memory_limit,
        held_out=sources(held_out) or held_out_share,
        compare=compare,
        text_columns=text_columns,
        workers=workers,
        engine=engine,
        on_error=on_error,
    )
    shared.finish(result, out, overwrite)
    if save_counts:
        print(f"Wrote {result.save_counts(save_counts, overwrite)}")


@reads_files
def tokenize(
    sources: Sources,
    data: shared.Data,
    tokenizer: shared.Tokenizer,
    out: shared.Out,
    keep_columns: Annotated[
        list[str] | None,
        Option("--keep-column", metavar="NAME", help="Keep only these columns. Repeat it, or give '' for none."),
    ] = None,
    add_special_tokens: Annotated[bool, Option(help="Add what the tokenizer puts around a text.")] = True,
    split_special_tokens: Annotated[
        bool | None, Option(help="Read those in the text as text. By default, as the tokenizer has.")
    ] = None,
    append_eos: Annotated[bool, Option("--append-eos", help="End each row with the end token.")] = False,
    text_columns: shared.TextColumns = None,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Encode text with any Hugging Face tokenizer."""
    shared.check_out(out, overwrite, *data, tokenizer)
    result = hd.tokenize(
        sources(data),
        tokenizer,
        text_columns=text_columns,
        keep_columns=list(filter(None, keep_columns)) if keep_columns else None,
        add_special_tokens=add_special_tokens,
        split_special_tokens=split_special_tokens,
        append_eos=append_eos,
        workers=workers,
        engine=engine,
        on_error=on_error,
    )
    shared.finish(result, out, overwrite)
