"""Checks on a changed tokenizer, made through plain `AutoTokenizer` and tiktoken.

Each `*_fault` function returns a phrase that says what is wrong, or None.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tokenizers import Tokenizer, models

from hf_dataprep.bpe.chunks.patterns import PROBES
from hf_dataprep.bpe.editing.bases import Base, MergeBase, RankBase
from hf_dataprep.bpe.editing.extension import Extension
from hf_dataprep.bpe.editing.rank_folder import ALL_RANKS, NEW_RANKS
from hf_dataprep.bpe.formats.ranks import format_ranks, read_ranks, segment
from hf_dataprep.bpe.mana.spec import Spec, merges_of, unused_token
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Words = Mapping[bytes, str]  # each word that must be one token, under that token

_WORDS_IN_PROBE = 200


def raise_if_faulty(fault: str | None) -> None:
    if fault is not None:
        raise DataprepError(f"The changed tokenizer failed its check, so nothing was written: {fault}.")


def rank_fault(ranks: dict[bytes, int], base: RankBase, extension: Extension, words: Words) -> str | None:
    """Of the ranks of a base and its extension together."""
    expected_count = len(base.segmenter.ids) + len(extension.tokens)
    if ranks != base.extended_ranks(extension) or len(ranks) != expected_count:
        return "its ranks are not the old ones and the new ones"
    special_ids = set(base.added.values())
    if len(special_ids.union(ranks.values())) != len(special_ids) + len(ranks):
        return "two tokens share an id"

    encode = base.encoding_with(ranks).encode_ordinary
    for token, word in words.items():
        if encode(word) != [ranks.get(token)]:
            return f"the word {word!r} is not one token"
    for token in extension.tokens:
        # tiktoken reaches a token by merging, or else by looking up a whole chunk.
        is_reached = len(segment(token, ranks)) == 1 or encode(token.decode(errors="replace")) == [ranks[token]]
        if not is_reached:
            return f"the new token {token!r} cannot be reached"
    return None


def rank_folder_fault(folder: Path, base: RankBase, extension: Extension, words: Words) -> str | None:
    ranks = read_ranks(folder / ALL_RANKS)
    new_ranks = {token: rank for token, rank in ranks.items() if rank >= extension.start_id}
    if (folder / NEW_RANKS).read_bytes() != format_ranks(new_ranks):
        return f"{NEW_RANKS} and {ALL_RANKS} disagree"
    return rank_fault(ranks, base, extension, words)


def spec_fault(spec: Spec, base: MergeBase, extension: Extension) -> str | None:
    """Of the `tokenizer.json` of a base and its extension together."""
    vocabulary = spec["model"]["vocab"]
    old_vocabulary = base.spec["model"]["vocab"] | base.added
    merges = [(left, right) for left, right in merges_of(spec)]
    old_merges = [(left, right) for left, right in merges_of(base.spec)]
    keeps_old_ids = old_vocabulary.items() <= vocabulary.items()
    if not keeps_old_ids or merges[: len(old_merges)] != old_merges:
        return "old ids or merges have changed"

    new_ids = {
        token_id
        for token, token_id in vocabulary.items()
        if token not in old_vocabulary and token != unused_token(token_id)
    }
    if len(new_ids.difference(old_vocabulary.values())) != len(extension.tokens):
        return "two tokens share an id"

    merges_alone = models.BPE(vocabulary, merges)
    for token, token_id in extension.ids.items():
        if _model_ids(merges_alone, base.spell(token)) != [token_id]:
            return f"the new token {token!r} cannot be reached"
    return None


def reload_fault(folder: Path, spec: Spec, base: Base, words: Words) -> str | None:
    """Of what `AutoTokenizer` makes of a folder whose `tokenizer.json` is `spec`.

    The two can differ: transformers rebuilds some tokenizers from code, by their class or by the `config.json` beside
    them.
    """
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises plain Exception
        first_line = str(error).strip().partition("\n")[0]
        return f"AutoTokenizer cannot open it: {first_line[:200].rstrip('.')}"

    class_name = type(loaded).__name__
    vocabulary = spec["model"]["vocab"] | base.added
    if loaded.get_vocab() != vocabulary:
        return f"{class_name} opens it with other ids"
    intended = Tokenizer.from_str(json.dumps(spec))
    if _pipeline_state(loaded.backend_tokenizer) != _pipeline_state(intended):
        return f"{class_name} replaces its normaliser, pre-tokenizer or settings"

    texts = [*PROBES, " ".join(list(words.values())[:_WORDS_IN_PROBE]), "a".join(base.added)]
    loaded_ids = loaded(texts, split_special_tokens=False, verbose=False)["input_ids"]
    if loaded_ids != [encoded.ids for encoded in intended.encode_batch_fast(texts)]:
        return f"{class_name} encodes text differently from tokenizer.json"

    fault = words_fault(loaded.backend_tokenizer, vocabulary, base, words)
    if fault is None and isinstance(base, MergeBase):
        return _settings_fault(loaded, base.tokenizer)
    return fault


def _model_ids(model: models.Model, chunk: str) -> list[int]:
    return [token.id for token in model.tokenize(chunk)]


def _pipeline_state(tokenizer: Tokenizer) -> list[object]:
    """A value that is equal for two tokenizers if they cut text into the same chunks and treat those alike."""
    steps = (tokenizer.normalizer, tokenizer.pre_tokenizer)
    step_states = [None if step is None else step.__getstate__() for step in steps]
    return [tokenizer.model.ignore_merges, *step_states]


def words_fault(tokenizer: Tokenizer, vocabulary: dict[str, int], base: Base, words: Words) -> str | None:
    if base.kind == "sentencepiece":
        # Such bases differ on whether a text starts with ▁, so the chunks go straight to the merges.
        word_ids = [_model_ids(tokenizer.model, token.decode()) for token in words]
    else:
        encodings = tokenizer.encode_batch_fast(list(words.values()), add_special_tokens=False)
        word_ids = [encoded.ids for encoded in encodings]
    for (token, word), ids in zip(words.items(), word_ids, strict=True):
        if ids != [vocabulary.get(base.spell(token))]:
            return f"the word {word!r} is not one token"
    return None


def _settings_fault(loaded: "PreTrainedTokenizerBase", old: "PreTrainedTokenizerBase") -> str | None:
    lost_special_ids = set(old.all_special_ids) - set(loaded.all_special_ids)
    if lost_special_ids or loaded.special_tokens_map != old.special_tokens_map:
        return "its special tokens have changed"
    if (loaded.chat_template or None) != (old.chat_template or None):
        return "its chat template has changed"
    for text in PROBES:
        if _round_trip(loaded, text) != _round_trip(old, text):
            return f"it decodes {text[:30]!r} differently"
    return None


def _round_trip(tokenizer: "PreTrainedTokenizerBase", text: str) -> str:
    return tokenizer.decode(tokenizer.encode(text, verbose=False))
