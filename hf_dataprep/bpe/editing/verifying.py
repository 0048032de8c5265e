"""Checks on a saved extension, made through plain `AutoTokenizer` and tiktoken. Each returns what is wrong, if any."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tiktoken
from tokenizers import Tokenizer, models

from hf_dataprep.bpe.chunks.patterns import PROBES
from hf_dataprep.bpe.editing.bases import ALL_RANKS, NEW_RANKS, Base
from hf_dataprep.bpe.editing.segmenting import Extension
from hf_dataprep.bpe.formats.ranks import format_ranks, read_ranks, segment
from hf_dataprep.bpe.mana.spec import Spec, merges_of, unused_token

Words = Mapping[bytes, str]  # each accepted word, under its token


def as_encoding(base: Base, ranks: dict[bytes, int]) -> tiktoken.Encoding:
    return tiktoken.Encoding("extended", pat_str=base.pattern, mergeable_ranks=ranks, special_tokens=base.added)


def rank_fault(ranks: dict[bytes, int], base: Base, extension: Extension, words: Words) -> str | None:
    if ranks != base.segmenter.ids | extension.ids or len(ranks) != len(base.segmenter.ids) + len(extension.tokens):
        return "its ranks are not the old ones and the new ones"
    if len({*ranks.values(), *base.added.values()}) != len(ranks) + len(set(base.added.values())):
        return "two tokens share an id"
    encode = as_encoding(base, ranks).encode_ordinary
    for token, word in words.items():
        if encode(word) != [ranks.get(token)]:
            return f"the word {word!r} is not one token"
    for token in extension.tokens:
        if len(segment(token, ranks)) > 1 and encode(token.decode(errors="replace")) != [ranks[token]]:
            return f"the new token {token!r} cannot be reached"
    return None


def rank_folder_fault(folder: Path, base: Base, extension: Extension, words: Words) -> str | None:
    ranks = read_ranks(folder / ALL_RANKS)
    new = {token: rank for token, rank in ranks.items() if rank >= extension.start_id}
    if (folder / NEW_RANKS).read_bytes() != format_ranks(new):
        return f"{NEW_RANKS} and {ALL_RANKS} disagree"
    return rank_fault(ranks, base, extension, words)


def spec_fault(spec: Spec, base: Base, extension: Extension) -> str | None:
    """For a base with a list of merges."""
    vocabulary, merges = spec["model"]["vocab"], [(left, right) for left, right in merges_of(spec)]
    old, old_merges = base.spec["model"]["vocab"] | base.added, merges_of(base.spec)
    if not old.items() <= vocabulary.items() or merges[: len(old_merges)] != list(map(tuple, old_merges)):
        return "old ids or merges have changed"
    new = {token_id for token, token_id in vocabulary.items() if token not in old and token != unused_token(token_id)}
    if len(new - set(old.values())) != len(extension.tokens):
        return "two tokens share an id"
    by_merges_alone = models.BPE(vocabulary, merges)
    for token, token_id in extension.ids.items():
        if [piece.id for piece in by_merges_alone.tokenize(base.spell(token))] != [token_id]:
            return f"the new token {token!r} cannot be reached"
    return None


def _steps(tokenizer: Any) -> list[Any]:
    steps = (tokenizer.normalizer, tokenizer.pre_tokenizer)
    return [tokenizer.model.ignore_merges, *(None if step is None else step.__getstate__() for step in steps)]


def reload_fault(folder: Path, spec: Spec, base: Base, words: Words) -> str | None:
    """transformers rebuilds some tokenizers from code, by their class or by the `config.json` beside them."""
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises plain Exception
        return "AutoTokenizer cannot open it: " + str(error).strip().partition("\n")[0][:200].rstrip(".")
    meant, backend = Tokenizer.from_str(json.dumps(spec)), loaded.backend_tokenizer
    vocabulary = spec["model"]["vocab"] | base.added
    if loaded.get_vocab() != vocabulary:
        return f"{type(loaded).__name__} opens it with other ids"
    if _steps(backend) != _steps(meant):
        return f"{type(loaded).__name__} replaces its normaliser, pre-tokenizer or settings"
    texts = [*PROBES, " ".join(list(words.values())[:200]), "a".join(base.added)]
    found = loaded(texts, split_special_tokens=False, verbose=False)["input_ids"]
    if found != [one.ids for one in meant.encode_batch_fast(texts)]:
        return f"{type(loaded).__name__} encodes text differently from tokenizer.json"
    if base.kind == "sentencepiece":  # whether a text starts with a mark is the base's affair
        encoded = [[piece.id for piece in backend.model.tokenize(token.decode())] for token in words]
    else:
        encoded = [one.ids for one in backend.encode_batch_fast(list(words.values()), add_special_tokens=False)]
    for (token, word), ids in zip(words.items(), encoded, strict=True):
        if ids != [vocabulary.get(base.spell(token))]:
            return f"the word {word!r} is not one token"
    return _settings_fault(loaded, base.tokenizer) if base.tokenizer is not None else None


def _settings_fault(loaded: Any, old: Any) -> str | None:
    if loaded.special_tokens_map != old.special_tokens_map or set(old.all_special_ids) - set(loaded.all_special_ids):
        return "its special tokens have changed"
    if (loaded.chat_template or None) != (old.chat_template or None):
        return "its chat template has changed"
    for text in PROBES:
        before, after = (one.decode(one.encode(text, verbose=False)) for one in (old, loaded))
        if before != after:
            return f"it decodes {text[:30]!r} differently"
    return None
