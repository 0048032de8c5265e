"""`prune_vocab`: count the base's tokens on a corpus, keep those that it needs most, and measure the cost."""

from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from hf_dataprep.core.options import takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import write_json
from hf_dataprep.io.location import Location
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.cards import write_model_card
from hf_dataprep.publish.reports import Report, corpus_report
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.vocab.base import Base, RankBase
from hf_dataprep.vocab.changed import ChangedTokenizer, base_of, describe_base, model_to_resize
from hf_dataprep.vocab.options import PruneOptions
from hf_dataprep.vocab.pruning import Makeup, choose_ids, makeup_of, post_processor_ids, pruned_base, pruning_fault
from hf_dataprep.vocab.segmenting import Extension
from hf_dataprep.vocab.texts import CONTROL, CORPUS, HELD_OUT, NamedText, Texts
from hf_dataprep.vocab.tokenizer_files import raise_if_faulty

if TYPE_CHECKING:
    from transformers import PreTrainedModel


_ID_MAP_FILE = "id_map.json"
_ID_MAP_VERSION = 1


class Cost(TypedDict):
    """The report's `cost` and `control`."""

    text: str
    tokens_before: int
    tokens_after: int
    share_added: float


class PrunedTokenizer(ChangedTokenizer):
    """The kept tokens are numbered from 0 in their old order. `old_ids` in `id_map.json` lists the old id of each.

    | Report key | Holds |
    |---|---|
    | `cost` | The tokens in `held_out`, before and after. Without it the corpus is used, which understates the cost |
    | `control` | The same for the `control` text |
    | `removed` | How many tokens were removed, and how many of those the corpus used |
    | `added_tokens` | The new id of each special or other added token |
    | `model` | The number of parameters before and after, with `resize_model` |

    Attributes:
        id_map: Each kept token's old id, with its new one.
        model: The shrunk model that `save` writes, if any.
    """

    id_map: dict[int, int]

    def __init__(
        self, report: Report, inputs: list[Location], base: Base, pruned: Base, id_map: dict[int, int]
    ) -> None:
        super().__init__(report, inputs, base, pruned, Extension(len(id_map)), words={})
        self.id_map = id_map

    def resize(self, model: "PreTrainedModel") -> "PreTrainedModel":
        """Remove the rows of the pruned tokens from the base's model, in place, and return it.

        Kept tokens keep their logits, and the ids in its configs are renumbered. Padding rows go too. If a config
        names a token that was pruned, this refuses, and gives the id for `keep_ids`. `resize_model` keeps such tokens.

        Example:
            model = pruned.resize(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
        """
        from hf_dataprep.model.resizing import remove_rows
        from hf_dataprep.model.saving import origin_of

        self._check_can_resize(model)
        lists_no_special_tokens = isinstance(self._base, RankBase) and not self._base.added
        if lists_no_special_tokens and len(model.get_input_embeddings().weight) > self._base.rows_needed:
            raise DataprepError(
                f"The model has rows beyond the ranks of {self._base.name}, which lists no special tokens. "
                "Name them in `special_tokens`, or their rows would be lost."
            )
        remove_rows(model, self.id_map, base_rows=self._base.rows_needed)
        origin_of(model).vocabulary = self._kept.vocabulary()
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

    def _as_base(self) -> Base:
        return self._kept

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

    def _write_card(self, folder: Path) -> None:
        write_json(folder / _ID_MAP_FILE, {"format_version": _ID_MAP_VERSION, "old_ids": list(self.id_map)})
        write_model_card(folder, "vocab/pruned.md.jinja", self.report, ["tokenizer", "vocabulary-pruning"])


@takes(PruneOptions)
@records_history(text_from=["corpus"], model_from=["resize_model", "base"])
def prune_vocab(options: PruneOptions) -> PrunedTokenizer:
    """Shrink a BPE tokenizer to the `vocab_size` tokens that a corpus needs most. Any text still makes a round trip.

    In Python, `base` may also be a tokenizer, a tiktoken `Encoding`, or another job's result; it is not changed.
    The bytes, the added tokens and the tokens that are put around a text always stay. In a SentencePiece-style base, so
    do `▁`, the ASCII characters, and characters that have no byte fallback.

    Example:
        pruned = hd.prune_vocab("distilbert/distilgpt2", "corpus.jsonl", 30_000, resize_model=True)
        pruned.save("distilgpt2-small")
    """
    sources = {CORPUS: options.corpus, HELD_OUT: options.held_out, CONTROL: options.control}
    texts = Texts(options, sources, read_once=True)
    base = base_of(options)
    makeup = makeup_of(base)
    if options.vocab_size >= len(makeup.parts):
        raise DataprepError(
            f"{base.name} has {len(makeup.parts):,} tokens, so `vocab_size={options.vocab_size}` removes none. "
            "Lower it."
        )
    weights = model_to_resize(options)
    model = None
    if weights is not None:
        from hf_dataprep.model.saving import open_model

        model = open_model(weights, to_save=True)
    protected = _protected_ids(options, base, makeup, model)

    counted = texts.count(base.chunker)
    uses = _count_uses(base, counted[CORPUS])
    kept = choose_ids(makeup.parts, uses, protected, options.vocab_size)
    id_map = {old_id: new_id for new_id, old_id in enumerate(kept)}
    pruned = pruned_base(base, id_map)
    raise_if_faulty(pruning_fault(base, pruned, id_map))

    sections = {
        "skipped_other_rows": texts.skipped_rows(without=CORPUS),
        "base": describe_base(base, len(makeup.parts)),
        "vocab_size": len(kept),
        "removed": {"tokens": len(makeup.parts) - len(kept), "used_by_corpus": len(uses.keys() - id_map.keys())},
        "cost": _cost(base, pruned, counted.get(HELD_OUT, counted[CORPUS])),
        "control": _cost(base, pruned, counted[CONTROL]),
        "added_tokens": pruned.added,
        "model": None,
    }
    report = corpus_report(
        "prune-vocab",
        texts.corpora[CORPUS],
        options=options.settings() | {"special_tokens": base.added if options.special_tokens else None},
        other_inputs=texts.describe(without=CORPUS),
        sections=sections,
    )
    result = PrunedTokenizer(report, options.named_locations() + texts.locations, base, pruned, id_map)
    if model is not None:
        result._include_model(model, tokenizer_name(weights))
    return result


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
    uses = base.segmenter.segment(data, bounds).uses(weights, base.first_free_id)
    used_ids = np.flatnonzero(uses)
    return dict(zip(used_ids.tolist(), uses[used_ids].tolist(), strict=True))


def _cost(base: Base, pruned: Base, text: NamedText) -> Cost:
    before, after = (sum(_count_uses(one, text).values()) + text.counted.added_tokens for one in (base, pruned))
    return Cost(text=text.name, tokens_before=before, tokens_after=after, share_added=after / max(before, 1) - 1)
