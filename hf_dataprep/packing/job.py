"""`pack`: documents or chats in, packs out, with their report and a preview."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from hf_dataprep.chat.chat_format import ChatFormat
from hf_dataprep.chat.codec import TOO_LONG, TOO_MANY_IMAGES, TRUNCATED
from hf_dataprep.chat.jinja.checking import TOOLS_DROPPED
from hf_dataprep.chat.messages import SignedIds, input_ids_of
from hf_dataprep.chat.template_choice import load_chat_tokenizer
from hf_dataprep.chat.windows import WindowTally
from hf_dataprep.core.options import as_column_list, declarations, takes
from hf_dataprep.core.wording import counted
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError, printable
from hf_dataprep.io.location import Location, public_name
from hf_dataprep.io.rows import HOW_TO_MAKE_CHATS
from hf_dataprep.io.source import as_source
from hf_dataprep.io.writing import Draft
from hf_dataprep.packing.mix import Mix
from hf_dataprep.packing.options import CHATS, MEDIA, PIXTRAL, TILED, ChatOptions, CorpusPackingOptions, PackOptions
from hf_dataprep.packing.packer import OpenCorpus, Packer
from hf_dataprep.packing.plan import media_of, plan_of, template_of
from hf_dataprep.packing.splits import LEFT_OVER, NOT_DRAWN, Split, Splits
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.options import named_locations
from hf_dataprep.pipeline.results import DatasetResult, records_history
from hf_dataprep.pipeline.tables import Tables, write_parquet
from hf_dataprep.publish.reports import Report, corpus_report, summarize_rows
from hf_dataprep.tokenizer.loading import digest, tokenizer_name

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import PreTrainedTokenizerBase


logger = logging.getLogger(__name__)

_HISTOGRAM_BINS = 64
_LOSS_WORTH_A_WARNING = 0.03  # of the tokens
_MOST_EPOCHS = 4  # a rule of thumb, beyond which there is a warning

_MOST_TOOLS_SHOWN = 10

_LONGER_PACKS = '`overflow="split"` goes on in further sequences, and a larger `max_length` keeps more in one.'
_HOW_TO_KEEP = {
    TOO_LONG: _LONGER_PACKS,
    TRUNCATED: _LONGER_PACKS,
    TOO_MANY_IMAGES: "A larger `max_num_image` would keep them.",
    LEFT_OVER: '`strategy="best_fit"` would keep them.',
}

_IN_GREEN = "\x1b[1;32m{}\x1b[0m"
_IN_BRACKETS = "⟦{}⟧"
_RUN_OF_MEDIA_TOKENS = re.compile(r"(?P<token><\w+_CONTEXT>|\[IMG\])(?P=token){3,}")


class Packed(DatasetResult):
    """`dataset` has a row for each pack to train on. With pictures, it adds `images`, `image_grids` and `media_layout`.

    | In the report | Is |
    |---|---|
    | `tokens_in`, `tokens_repeated` | What was encoded, and what a mix or a split chat repeats |
    | `tokens_out`, `tokens_left_out` | What was packed, and what was not, by reason. They add up to the two above |
    | `tokens` | The part of `tokens_out` that is in the training split |
    | `chats_packed` | The sequences in that split. Unlike `rows_out`, it counts a repeated row each time |
    | `usual_length` | What packs were filled to. No pack is over `options.max_length` |
    | `rows_changed` | By cause, the rows that lost something, such as reasoning that the template has no place for |
    | `sources` | Each entry of a mix, with its `tokens`, `share`, `epochs` and `epochs_are_estimated` |
    | `chat_format` | The ids of the tokens that end an answer |

    LLaMA-Factory needs a `save_to_disk` copy. Pad every pack to one length that is a multiple of 8, and add an
    `attention_mask` that numbers its sequences from 1, with 0 for padding. Name the copy as `tokenized_path`, with
    `stage: sft`, `template: empty` and any name for `dataset`. Set `neat_packing: true`, without which the sequences
    see each other, and with FlashAttention 2 a batch size of 1. This suits only models with ordinary attention.

    Attributes:
        chat_format: The `chat_template` and `stop_token_ids` that a model must be saved with, or None without chats.
    """

    def __init__(
        self,
        report: Report,
        inputs: Iterable[Location],
        splits: dict[str, Tables],
        other_files: Collection[str],
        chat_format: ChatFormat | None,
    ) -> None:
        super().__init__(report, inputs, splits["train"], other_files)
        self.chat_format = chat_format
        self._splits = splits

    @cached_property
    def validation(self) -> "Dataset | None":
        """The packs that `validation_share` set aside, or None if it was not given."""
        return self._splits["validation"].to_dataset() if "validation" in self._splits else None

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card
        from hf_dataprep.publish.plots import plot_histogram

        if not self.report["packs"]:
            raise DataprepError(f"There are no packs to write. {summarize_rows(self.report)}")
        for name, tables in self._splits.items():
            write_parquet(draft, tables, f"data/{name}")
        if self.chat_format:
            self.chat_format.write(draft.path)

        name = _contents(self.report)
        lengths = self.report["chat_lengths"]
        plot_histogram(draft.path / "lengths.png", lengths["edges"], lengths["counts"], "length in tokens", name)
        tags = ["pretraining" if self.report["kinds"] == ["documents"] else "sft", "packed"]
        write_dataset_card(
            draft,
            "packing/packs.md.jinja",
            self.report,
            tags,
            list(self._splits),
            contents=name,
            idle_options=_idle_options(self.report),
        )

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *_summary_lines(self.report)])


def _idle_options(report: Report) -> set[str]:
    """Those for kinds of row that the packs do not hold. `overflow` is listed with chats, but acts on any row."""
    topics = set() if report["pictures"] else {MEDIA, TILED, PIXTRAL}
    if report["kinds"] == ["documents"]:
        topics.add(CHATS)
    idle = {name for name, declared in declarations(ChatOptions).items() if declared.option.topic in topics}
    return idle - {"overflow"}


@takes(PackOptions)
@records_history(text_from=["chats", "replay"])
def pack(options: PackOptions) -> Packed:
    """Encode documents or chats, and pack them into rows of at most `max_length` tokens.

    A document is learned whole, and cut into pieces if it is long. Of a chat, only the answers are learned. Each
    row's own columns tell which it is, so one file may hold both:

    - A `text` is ignored beside a chat that has its answer. Beside a prompt that has none, it is a document.
    - A `prompt` and `completion` under a tokenizer with no chat template are joined, and only the completion is
      learned.
    - A row with `input_ids` is taken as it is. Ids from another tokenizer are refused, which is told from the report of
      `tokenize`, from the text beside them, or by decoding them. Without labels or a mask, they are a document.
    - Besides the forms in docs/chats.md, a chat may have `context` for `input`, `response` for `output` and
      `system_prompt` for `system`. Of several `answers` the first is taken, and a question with `choices` is refused.
    - `train: false` and `loss: false` mean `weight: 0`. Of an answer with `"type": "wrong answer"`, only the end token
      is learned.
    - Hermes' `<tool_call>` tags become real calls only in a chat that has a `tool` turn and no other calls.
    - A picture may be a path, bytes, a data URI, a PIL image or a `datasets.Image`. It is turned upright, and put on
      white where it is transparent. Some damage shows only when the collator decodes it.

    `best_fit` (arXiv 2404.10830) is like TRL's `bfd_split` for documents and `bfd` for chats, but over the whole input.
    `concatenate` is like its `wrapped`. It takes no chats, and leaves out the tokens after the last full pack.

    In a mix, `data_paths` are looked for beside the file first, and an entry may state its own `kind` and
    `text_column`. In a mix by rows, each file gives `ratio` times its rows, but at most `num`. In a mix by tokens,
    only a random part of a large entry is encoded, so its epochs are estimates. The validation split comes on top of
    the budget.

    A large job encodes chats in up to 16 processes, which take about 300 MB each. `workers=1` starts none.

    Example:
        packed = hd.pack("picked", "HuggingFaceTB/SmolLM2-135M", max_length=1024, validation_share=0.02)
        collator = hd.PackedCollator(tokenizer, model=model)
        trainer = Trainer(model, train_dataset=packed.dataset, data_collator=collator)
    """
    runner = options.runner
    opened = _open(options, runner)
    has_threads = runner.threads > 1 and not runner.is_ray
    with opened.codec.with_processes(_bytes_of_chats(opened)) if has_threads else nullcontext():
        splits, tables = opened.pack()
    report = pack_report(opened, splits, _settings(options, opened, splits))
    inputs = [*opened.corpus.locations, *options.named_locations(), *named_locations(opened.media_folders)]
    chat_format = opened.codec.chat.chat_format if "chats" in opened.kinds else None
    report["chat_format"] = chat_format and chat_format.report_section()
    return Packed(report, inputs, tables, opened.corpus.other_files, chat_format)


def _open(options: PackOptions, runner: Runner) -> OpenCorpus:
    packer = Packer(options.tokenizer, template_of(options), media_of(options), plan_of(options, options.max_length))
    return packer.open(options.chats, runner)


def _bytes_of_chats(opened: OpenCorpus) -> int:
    """Of the inputs that are sure to be encoded whole, which those of a mix are not."""
    if opened.plan.mix.entries:
        return 0
    inputs = zip(opened.corpus.inputs, opened.readings, strict=True)
    return sum(one.size or 0 for one, reading in inputs if opened.codec.resolve(reading.usual_kind) == "chats")


def _settings(options: PackOptions, opened: OpenCorpus, splits: Splits) -> dict[str, object]:
    """The options as the report records them, with what the tokenizer has settled."""
    codec = opened.codec
    has_chats = "chats" in opened.kinds
    chat_format = codec.chat.chat_format if has_chats and codec.template.jinja else None
    jinja = chat_format and chat_format.chat_template
    return {
        "tokenizer": tokenizer_name(options.tokenizer),
        "tokenizer_digest": codec.tokenizer_digest,
        **options.only(CorpusPackingOptions).settings(),
        "template": codec.chat.template_name if has_chats else options.template,
        "chat_template_digest": digest(repr(jinja)) if jinja else None,
        "max_length": max(opened.plan.limits.tokens, int(_lengths_in(splits).max(initial=0))),
        "overflow": codec.limits.overflow,
        "media_root": options.media_root and public_name(options.media_root),
        "text_columns": as_column_list(options.text_columns),
        "mix": None if options.mix is None else public_name(as_source(options.mix).location),
    }


def _lengths_in(splits: Splits) -> np.ndarray:
    return np.concatenate([split.lengths for split in splits.by_name.values()])


def pack_report(opened: OpenCorpus, splits: Splits, settings: dict[str, object]) -> Report:
    """It also warns if no row was packed, or if some are repeated many times."""
    mix = opened.plan.mix
    ledger = opened.corpus.ledger
    rows_left_out, tokens_left_out = splits.left_out()
    rows_left_out[NOT_DRAWN] += ledger.num_rows - ledger.left_out.total() - len(splits.store)  # never even encoded

    sections = {
        "kinds": sorted(opened.kinds),
        **_figures(splits.train, opened.plan.limits.tokens),
        "length_grew": opened.plan.limits.tokens > opened.codec.limits.tokens,
        "usual_length": opened.plan.limits.tokens,
        "longer_packs": _longer_packs(_lengths_in(splits), opened.plan.limits.tokens),
        "rows_changed": dict(sorted(splits.store.notes.items())),
        **_token_accounts(splits, opened, tokens_left_out),
        "answers_left_out": opened.tally.answers_left_out,
        "calls_left_out": _calls_left_out(opened.tally),
        "validation": _split_size(splits.validation) if splits.validation else None,
        "sources": _sources(splits, mix) if mix.entries else None,
        "token_budget": mix.tokens,
    }
    rows_held = splits.rows_out
    report = corpus_report(
        "pack",
        opened.corpus,
        options=settings,
        rows_out=len(rows_held),
        rows_held=rows_held,
        also_left_out=rows_left_out,
        sections=sections,
    )
    if not report["rows_out"]:
        _warn_of_no_packs(report)
    _warn_of_repeats(report, mix)
    return report


def _longer_packs(lengths: np.ndarray, usual: int) -> dict[str, int] | None:
    """Each holds one chat."""
    longer = lengths[lengths > usual]
    return {"packs": len(longer), "longest": int(longer.max())} if len(longer) else None


def _split_size(split: Split) -> dict[str, int]:
    rows = len(np.unique(split.rows))
    return {"rows": rows, "packs": split.arrangement.num_packs, "tokens": int(split.lengths.sum())}


def _figures(train: Split, max_length: int) -> dict[str, object]:
    """The keys that say chat count each piece of a document as one."""
    members = train.arrangement.members
    num_packs = train.arrangement.num_packs
    tokens = int(train.lengths.sum())
    learned_tokens = int(train.pieces.learned[members].sum())
    within_length = np.minimum(train.lengths, max_length)  # a longer chat has a full pack of its own
    counts, edges = np.histogram(within_length, bins=min(_HISTOGRAM_BINS, max_length), range=(0, max_length))
    return {
        "packs": num_packs,
        "fewest_possible_packs": math.ceil(within_length.sum() / max_length),
        "chats_packed": len(members),
        "tokens": tokens,
        "fill": int(within_length.sum()) / max(num_packs * max_length, 1),
        "learned_tokens": learned_tokens,
        "learned_share": learned_tokens / max(tokens, 1),
        "pictures": len(train.pieces.pictures_of(members)),
        "chat_lengths": {"edges": edges.tolist(), "counts": counts.tolist()},
    }


def _token_accounts(splits: Splits, opened: OpenCorpus, while_packing: Counter[str]) -> dict[str, object]:
    as_context = opened.tally.tokens_repeated
    tokens_in = int(splits.store.lengths.sum()) - as_context + opened.tokens_left_out.total()
    tokens_repeated = splits.tokens_repeated + as_context
    tokens_out = sum(int(split.lengths.sum()) for split in splits.by_name.values())
    left_out = opened.tokens_left_out + while_packing
    if tokens_in + tokens_repeated != tokens_out + left_out.total():
        raise RuntimeError(f"Tokens are unaccounted for: {tokens_in} in, {tokens_out} out, left out {dict(left_out)}.")
    return {
        "tokens_in": tokens_in,
        "tokens_repeated": tokens_repeated,
        "tokens_out": tokens_out,
        "tokens_left_out": dict(sorted(left_out.items())),
    }


def _calls_left_out(tally: WindowTally) -> list[dict[str, object]]:
    """The tool that lost the largest share comes first. Its name is a value, so that a saved report withholds it."""
    lost = tally.calls_left_out
    names = sorted(lost, key=lambda name: (-lost[name] / tally.calls[name], name))
    return [{"tool": name, "left_out": lost[name], "calls": tally.calls[name]} for name in names]


def _sources(splits: Splits, mix: Mix) -> list[dict[str, object]]:
    """What each entry of the mix gave to training."""
    store = splits.store
    tokens = splits.by_entry(splits.train.rows, splits.train.lengths)
    held_out = splits.by_entry(store.rows[splits.held_out], store.lengths[splits.held_out])
    validation = splits.by_entry(splits.validation.rows, splits.validation.lengths) if splits.validation else {}
    if mix.is_by_tokens:
        encoded = splits.by_entry(store.rows, store.lengths)
        unseen = splits.tokens_unseen
        epochs = {name: tokens[name] / (encoded[name] + unseen.get(name, 0) - held_out[name]) for name in tokens}
    else:  # the rows that were not drawn may never have been encoded, so rows are what can be counted
        drawn = splits.by_entry(store.rows[splits.drawn.numbers], np.ones(len(splits.drawn.numbers), np.int64))
        held_out_rows = splits.by_entry(store.rows[splits.held_out], np.ones(len(splits.held_out), np.int64))
        rows: Counter[str] = Counter()
        for one in splits.inputs:
            rows[one.entry.name] += one.end_row - one.first_row
        epochs = {name: drawn[name] / max(rows[name] - held_out_rows[name], 1) for name in tokens}

    shares_asked = {entry.name: entry.share for entry in mix.entries}
    total = max(sum(tokens.values()), 1)
    return [
        {
            "name": name,
            "tokens": tokens[name],
            "share": tokens[name] / total,
            "share_asked": shares_asked.get(name),
            "epochs": epochs[name],
            "epochs_are_estimated": name in splits.tokens_unseen,
            "validation_tokens": validation.get(name, 0),
        }
        for name in tokens
    ]


def _warn_of_no_packs(report: Report) -> None:
    counts = [f"{name}: {count:,}" for name, count in {"rows in": report["rows_in"], **report["rows_left_out"]}.items()]
    message = f"Nothing was packed ({'; '.join(counts)})."
    if report["skipped_rows"]:
        message += f" The first: {report['skipped_rows'][0]['detail']}"
    logger.warning(message)


def _warn_of_repeats(report: Report, mix: Mix) -> None:
    for source in report["sources"] or ():
        if source["epochs"] <= _MOST_EPOCHS:
            continue
        if mix.leader:
            subject, fix = "The replay text", "lower `replay_share`"
        else:
            subject = f"The mix's entry {source['name']!r}"
            fix = "lower its share, or the tokens" if mix.is_by_tokens else "lower its ratio"
        logger.warning(
            f"{subject} is repeated {source['epochs']:,.1f} times, so a model may learn it by heart. "
            f"Give more of it, or {fix}."
        )


def _contents(report: Report) -> str:
    """Such as "documents", or "chats and documents"."""
    return " and ".join(report["kinds"])


def _summary_lines(report: Report) -> list[str]:
    """Those that follow the count of rows."""
    lines = [f"  {count:,} changed: {note}" for note, count in report["rows_changed"].items()]
    repeated = f", {report['tokens_repeated']:,} repeated" if report["tokens_repeated"] else ""
    lines.append(f"{report['tokens_in']:,} tokens in{repeated}, {report['tokens_out']:,} packed")
    lines += [f"  {count:,} left out: {reason}" for reason, count in report["tokens_left_out"].items()]
    lines += _lost_answer_lines(report)

    grown = f" of {report['usual_length']:,} tokens, to suit the chats" if report["length_grew"] else ""
    lines.append(
        f"{counted(report['packs'], 'pack')}{grown}, {report['fill']:.1%} full; "
        f"{report['learned_share']:.1%} of tokens learned ({_format_of_rows(report)})"
    )
    if len(report["options"].get("text_columns") or ()) > 1:
        lines.append(f"Each row's columns were joined into a document, which is learned whole. {HOW_TO_MAKE_CHATS}")
    for source in report["sources"] or ():
        epochs = f"{source['epochs']:.2f} epochs"
        if source["epochs_are_estimated"]:
            epochs = f"about {source['epochs']:.2g} epochs (only a random part was encoded)"
        lines.append(f"  {source['name']}: {source['tokens']:,} tokens, {source['share']:.1%}, {epochs}")
    if validation := report["validation"]:
        lines.append(f"Validation: {counted(validation['packs'], 'pack')}, from {counted(validation['rows'], 'row')}")
    return lines + [f"Warning: {warning}" for warning in warnings_of(report)]


def _lost_answer_lines(report: Report) -> list[str]:
    if not report["answers_left_out"]:
        return []
    lines = [f"{counted(report['answers_left_out'], 'answer')} left out, from chats that are too long"]
    shown, others = report["calls_left_out"][:_MOST_TOOLS_SHOWN], report["calls_left_out"][_MOST_TOOLS_SHOWN:]
    lines += [f"  {one['left_out']:,} of {counted(one['calls'], 'call')} of {printable(one['tool'])}" for one in shown]
    if others:
        lines.append(f"  {counted(sum(one['left_out'] for one in others), 'call')} of other tools")
    return lines


def _format_of_rows(report: Report) -> str:
    template = report["options"]["template"]
    if not template or report["kinds"] != ["chats"]:
        return _contents(report)
    return "chats, by a Jinja template" if template == "chat_template" else f"template {template}"


def warnings_of(report: Report) -> list[str]:
    """Tokens that the user asked to leave out, by a mix or by skipping packs, are no loss."""
    warnings = []
    wanted = report["tokens_in"] + report["tokens_repeated"] - report["tokens_left_out"].get(NOT_DRAWN, 0)
    lost = {reason: count for reason, count in report["tokens_left_out"].items() if reason in _HOW_TO_KEEP}
    if sum(lost.values()) > _LOSS_WORTH_A_WARNING * wanted:
        reason = max(lost, key=lost.__getitem__)
        fix = _HOW_TO_KEEP[reason]
        if fix == _LONGER_PACKS and report["options"].get("overflow") == "split":
            fix = "Even one exchange is longer than a pack. A larger `max_length` would keep them."
        warnings.append(f"{sum(lost.values()) / wanted:.0%} of the tokens were left out ({reason}). {fix}")
    if longer := report["longer_packs"]:
        usual = report["usual_length"]
        warnings.append(
            f"Packs hold {usual:,} tokens, except for {longer['packs']:,} with a single chat of up to "
            f"{longer['longest']:,}. If training lacks the memory for that, set `max_length={usual}` and "
            '`overflow="split"`.'
        )
    if report["rows_changed"].get(TOOLS_DROPPED) and report["options"].get("template") == "chat_template":
        warnings.append('The chat template does not list tools. `chat_template="tools"` adds them to its format.')
    return warnings


def show_chats(options: PackOptions, count: int, in_colour: bool) -> Iterator[str]:
    """The first `count` chats that would be packed, each under a heading."""
    tokenizer = load_chat_tokenizer(options.tokenizer)
    opened = _open(options, Runner())
    for row, sequence in islice(opened.sequences(), count):
        for ids in np.split(sequence.signed_ids, sequence.cuts):
            place = printable(_place_of(row, opened.corpus))
            heading = f"--- {place}: {len(ids):,} tokens, {np.count_nonzero(ids >= 0):,} learned"
            yield f"{heading}\n{_marked_text(ids, tokenizer, _IN_GREEN if in_colour else _IN_BRACKETS)}"


def _place_of(row: int, corpus: Corpus) -> str:
    """Such as "chats.jsonl, row 64", for a row that the scan has reached."""
    for one, num_rows in zip(corpus.inputs, corpus.rows_reached, strict=True):
        if row < num_rows:
            return f"{one.label}, row {row + 1}"
        row -= num_rows
    raise RuntimeError("The scan gave a row that it has not counted.")


def _marked_text(signed_ids: SignedIds, tokenizer: "PreTrainedTokenizerBase", mark: str) -> str:
    changes = np.flatnonzero(np.diff(signed_ids >= 0)) + 1  # where learning starts or stops
    texts = []
    for run in np.split(signed_ids, changes):
        text = _printable(tokenizer.decode(input_ids_of(run).tolist(), clean_up_tokenization_spaces=False))
        is_learned = run[0] >= 0
        texts.append(mark.format(text) if is_learned else text)
    return "".join(texts)


def _printable(text: str) -> str:
    """Escape what would drive the terminal, and shorten a picture's tokens to, say, `[IMG]×64`."""
    return _RUN_OF_MEDIA_TOKENS.sub(lambda run: f"{run['token']}×{run[0].count(run['token'])}", printable(text))
