"""`prune_vocab`: count the base's tokens on a corpus, keep those that it needs most, and measure the cost."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import tiktoken

from hf_dataprep.core.options import takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import write_json
from hf_dataprep.io.location import Location
from hf_dataprep.io.writing import Draft
from hf_dataprep.model.arguments import load_model, model_to_resize
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.reports import Report, corpus_report
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.remote.spec import Spec
from hf_dataprep.vocab.base import Base, RankBase, open_base
from hf_dataprep.vocab.edited import ChangedTokenizer
from hf_dataprep.vocab.extended import ExtendedTokenizer
from hf_dataprep.vocab.options import PruneOptions
from hf_dataprep.vocab.pruning import Makeup, choose_ids, makeup_of, post_processor_ids, pruned_base, pruning_fault
from hf_dataprep.vocab.saving import save_extended
from hf_dataprep.vocab.segmenting import Extension
from hf_dataprep.vocab.texts import NamedText, built_in_control, count_corpus

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


# ---
# What `prune_vocab` returns.


ID_MAP_FILE = "id_map.json"
ID_MAP_VERSION = 1


class Cost(TypedDict):
    """The report's `cost` and `control`."""

    text: str
    tokens_before: int
    tokens_after: int
    share_added: float


class PrunedTokenizer(ChangedTokenizer):
    """`id_map` takes each kept token's old id to its new one. `model` is the shrunk model that `save` writes, if any.

    Example:
        pruned = hd.prune_vocab("openai-community/gpt2", "corpus.jsonl", 30_000)
        pruned.id_map[50256] == pruned.tokenizer.eos_token_id
    """

    id_map: dict[int, int]

    def __init__(
        self, report: Report, inputs: list[Location], base: Base, pruned: Base, id_map: dict[int, int]
    ) -> None:
        super().__init__(report, inputs, base)
        self.id_map = id_map
        self._pruned = pruned

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The transformers tokenizer, as a saved folder gives it.

        Example:
            pruned.tokenizer("some text")["input_ids"]
        """
        return self._reloaded_tokenizer()

    @cached_property
    def encoding(self) -> tiktoken.Encoding:
        """The `tiktoken.Encoding`, if the base was a rank file or an `Encoding`.

        Example:
            hd.prune_vocab(tiktoken.get_encoding("cl100k_base"), "corpus.jsonl", 30_000).encoding.encode("text")
        """
        if not isinstance(self._pruned, RankBase):
            raise DataprepError(f"{self._pruned.name} is not a rank file. Use .tokenizer or .save.")
        return self._pruned.encoding_with(self._pruned.segmenter.ids)

    def resize(self, model: "PreTrainedModel") -> "PreTrainedModel":
        """Remove the rows of the pruned tokens from the base's model, in place, and return it.

        Kept tokens keep their logits, and the ids in its configs are renumbered.

        Example:
            model = pruned.resize(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
        """
        from hf_dataprep.model.resizing import remove_rows
        from hf_dataprep.model.saving import origin_of

        self._check_can_resize(model)
        if isinstance(self._base, RankBase) and not self._base.added and _has_rows_beyond(model, self._base):
            raise DataprepError(
                f"The model has rows beyond the ranks of {self._base.name}, which lists no special tokens. "
                "Name them in `special_tokens`, or their rows would be lost."
            )
        remove_rows(model, self.id_map, base_rows=self._base.rows_needed)
        origin_of(model).vocabulary = self._pruned.vocabulary()
        return model

    def __str__(self) -> str:
        report = self.report
        lines = [
            super().__str__(),
            f"{report['vocab_size']:,} of {report['base']['vocab_size']:,} tokens kept; "
            f"the corpus used {report['removed']['used_by_corpus']:,} of the others",
        ]
        for cost in (report["cost"], report["control"]):
            lines.append(
                f"{cost['text']}: {cost['tokens_before']:,} tokens before, {cost['tokens_after']:,} after "
                f"({cost['share_added']:+.2%})"
            )
        if model := report["model"]:
            lines.append(f"{model['parameters_before']:,} parameters before, {model['parameters_after']:,} after")
        else:
            lines.append("Ids have changed, so the base's model needs `resize_model` or .resize(model).")
        return "\n".join(lines)

    @cached_property
    def _spec(self) -> Spec:
        return self._pruned.extended_spec(Extension(len(self.id_map)))

    def _as_base(self) -> Base:
        """To be changed again."""
        return self._pruned

    def _include_model(self, model: "PreTrainedModel", name: str) -> None:
        """Shrink the base's model, and keep it to be saved with the tokenizer."""
        parameters_before = model.num_parameters()
        self.model = self.resize(model)
        self.report["model"] = {
            "name": name,
            "class": type(self.model).__name__,
            "parameters_before": parameters_before,
            "parameters_after": self.model.num_parameters(),
        }

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_model_card

        folder = draft.path
        self._write_model_and_tokenizer(folder)
        write_json(folder / ID_MAP_FILE, {"format_version": ID_MAP_VERSION, "old_ids": list(self.id_map)})
        write_model_card(folder, "vocab/pruned.md.jinja", self.report, ["tokenizer", "vocabulary-pruning"])

    def _write_for_llama_cpp(self, folder: Path) -> None:
        from hf_dataprep.vocab.llama_cpp import prepare_for_llama_cpp

        prepare_for_llama_cpp(folder, self._pruned, self._spec)

    def _write_tokenizer(self, folder: Path) -> None:
        """It is written, reloaded and checked as an extension with no new tokens."""
        save_extended(folder, self._pruned, Extension(len(self.id_map)), self._spec, {})


def _has_rows_beyond(model: "PreTrainedModel", base: Base) -> bool:
    return len(model.get_input_embeddings().weight) > base.rows_needed


# ---
# `prune_vocab`: count the base's tokens on a corpus, keep those that it needs most, and measure the cost.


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
        from hf_dataprep.model.resizing import ids_named_by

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
