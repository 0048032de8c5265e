"""`prune_vocab`: count the base's tokens on a corpus, keep those that it needs most, and measure the cost."""

from typing import TYPE_CHECKING

import numpy as np

from hf_dataprep.bpe.editing.bases import Base
from hf_dataprep.bpe.editing.opening import open_base
from hf_dataprep.bpe.extend.result import ExtendedTokenizer
from hf_dataprep.bpe.extend.texts import NamedText, built_in_control, count_corpus
from hf_dataprep.bpe.loading import tokenizer_name
from hf_dataprep.bpe.model_like import load_model, model_to_resize
from hf_dataprep.bpe.prune.checks import pruning_fault
from hf_dataprep.bpe.prune.choosing import choose_ids
from hf_dataprep.bpe.prune.options import PruneOptions
from hf_dataprep.bpe.prune.parts import Makeup, makeup_of
from hf_dataprep.bpe.prune.renumbering import post_processor_ids, pruned_base
from hf_dataprep.bpe.prune.result import Cost, PrunedTokenizer
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.reports import corpus_report
from hf_dataprep.jobs.history import records_history
from hf_dataprep.options import takes

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# The roles of the texts, as the report names them.
_CORPUS = "corpus"
_HELD_OUT = "held-out text"
_CONTROL = "control text"


@takes(PruneOptions)
@records_history(text_from=["corpus"], model_from=["resize_model", "base"])
def prune_vocab(options: PruneOptions) -> PrunedTokenizer:
    """Shrink a BPE tokenizer to the `vocab_size` tokens that a corpus needs most. Any text still makes a round trip.

    In Python, `base` may also be a tokenizer, a tiktoken `Encoding`, or another job's result; it is not changed.

    Example:
        pruned = hd.prune_vocab("distilbert/distilgpt2", "corpus.jsonl", 30_000, resize_model=True)
        pruned.save("distilgpt2-small")
    """
    sources = {_CORPUS: options.corpus, _HELD_OUT: options.held_out, _CONTROL: options.control}
    corpora = {role: options.open(source, read_once=True) for role, source in sources.items() if source is not None}
    base = _open_base(options)
    makeup = makeup_of(base)
    if options.vocab_size >= len(makeup.parts):
        raise DataprepError(
            f"{base.name} has {len(makeup.parts):,} tokens, so `vocab_size={options.vocab_size}` removes none. "
            "Lower it."
        )
    weights = model_to_resize(options.resize_model, options.base)
    model = None if weights is None else load_model(weights, to_save=True)
    protected = _protected_ids(options, base, makeup, model)

    texts = {role: count_corpus(role, corpus, base.chunker) for role, corpus in corpora.items()}
    uses = _count_uses(base, texts[_CORPUS])
    kept = choose_ids(makeup.parts, uses, protected, options.vocab_size)
    id_map = {old_id: new_id for new_id, old_id in enumerate(kept)}
    pruned = pruned_base(base, id_map)
    if fault := pruning_fault(base, pruned, id_map):
        raise DataprepError(f"The pruned tokenizer failed its check, so nothing was written: {fault}.")

    others = {role: corpus for role, corpus in corpora.items() if role != _CORPUS}
    sections = {
        "skipped_other_rows": {role: corpus.ledger.skipped for role, corpus in others.items()},
        "base": {"name": base.name, "kind": base.kind, "digest": base.digest, "vocab_size": len(makeup.parts)},
        "vocab_size": len(kept),
        "removed": {"tokens": len(makeup.parts) - len(kept), "used_by_corpus": len(uses.keys() - id_map.keys())},
        "cost": _cost(base, pruned, texts.get(_HELD_OUT, texts[_CORPUS])),
        "control": _cost(base, pruned, texts.get(_CONTROL) or built_in_control(base.chunker)),
        "added_tokens": pruned.added,
        "model": None,
    }
    report = corpus_report(
        "prune-vocab",
        corpora[_CORPUS],
        options=options.settings() | {"special_tokens": base.added if options.special_tokens else None},
        other_inputs=[{"role": role, **entry} for role, corpus in others.items() for entry in corpus.describe()],
        sections=sections,
    )
    inputs = [*options.named_locations(), *(location for corpus in corpora.values() for location in corpus.locations)]
    result = PrunedTokenizer(report, inputs, base, pruned, id_map)
    if model is not None:
        result._include_model(model, tokenizer_name(weights))
    return result


def _open_base(options: PruneOptions) -> Base:
    has_rank_file_options = options.pattern is not None or options.special_tokens is not None
    if isinstance(options.base, ExtendedTokenizer | PrunedTokenizer) and not has_rank_file_options:
        return options.base._as_base()
    return open_base(options.base, options.pattern, options.special_tokens)


def _protected_ids(options: PruneOptions, base: Base, makeup: Makeup, model: "PreTrainedModel | None") -> set[int]:
    asked = set(options.keep_ids or ())
    if unknown := asked - makeup.parts.keys():
        raise DataprepError(f"{base.name} has no token with the id {min(unknown)}. Take it out of `keep_ids`.")
    protected = makeup.essential | asked | post_processor_ids(base)
    if model is not None:
        from hf_dataprep.bpe.prune.rows import ids_named_by

        protected |= ids_named_by(model)
    return protected


def _count_uses(base: Base, text: NamedText) -> dict[int, int]:
    """How often each id occurs in the text, if it does."""
    data, bounds, weights = text.counted.chunks
    segmented = base.segmenter.segment(data, bounds)
    uses = np.zeros(base.first_free_id, np.int64)
    np.add.at(uses, segmented.ids, np.repeat(weights, segmented.lengths))
    used_ids = np.flatnonzero(uses)
    return dict(zip(used_ids.tolist(), uses[used_ids].tolist(), strict=True))


def _cost(base: Base, pruned: Base, text: NamedText) -> Cost:
    before, after = (sum(_count_uses(one, text).values()) + text.counted.added_tokens for one in (base, pruned))
    return Cost(text=text.name, tokens_before=before, tokens_after=after, share_added=after / max(before, 1) - 1)
