"""A changed tokenizer's files. They are reloaded with plain `AutoTokenizer` and tiktoken before the folder appears.

Each `*_fault` function returns a phrase that says what is wrong, or None.
"""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tokenizers import Tokenizer, models

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.model.files import without_local_paths
from hf_dataprep.remote.spec import LOADING_CONFIG, Spec, copy_tokenizer_code, merges_of, portable_config, unused_token
from hf_dataprep.tokenizer.formats import format_ranks, read_ranks, segment
from hf_dataprep.tokenizer.patterns import PROBES
from hf_dataprep.tokenizer.publishing import save_mana
from hf_dataprep.vocab.base import ALL_RANKS, NEW_RANKS, Base, MergeBase, RankBase, has_own_class, write_rank_folder
from hf_dataprep.vocab.llama_cpp import converter_settings
from hf_dataprep.vocab.segmenting import Extension

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


Words = Mapping[bytes, str]  # each word that must be one token, under that token

_WORDS_IN_PROBE = 200

_TokenizerConfig = dict[str, object]  # the content of `tokenizer_config.json`

# These describe the old vocabulary, or where and how the base was loaded.
_STALE_SETTINGS = {"auto_map", "backend", "is_local", "local_files_only", "name_or_path"}
_STALE_SETTINGS |= {"vocab_size", "vocab", "merges"}
# A class may have its own defaults for these, which would be lost if the folder names another class.
CLASS_SETTINGS = ("padding_side", "truncation_side", "model_input_names")


def write_checked(folder: Path, base: Base, extension: Extension, spec: Spec, words: Words) -> None:
    """Write the base with its extension, whose `tokenizer.json` is `spec`.

    A model that belongs in the folder must be there already, since it changes what `AutoTokenizer` does.
    """
    if isinstance(base, RankBase):
        write_rank_folder(folder, base, extension)
        save_mana(spec, folder)
        raise_if_faulty(_rank_folder_fault(folder, base, extension, words))
        raise_if_faulty(_reload_fault(folder, spec, base, words))
    else:
        write_spec(folder, spec)
        raise_if_faulty(_spec_fault(read_json(folder / "tokenizer.json"), base, extension))
        _save_settings(folder, base, spec, words)


def _save_settings(folder: Path, base: MergeBase, spec: Spec, words: Words) -> None:
    """Beside a `tokenizer.json`, write the base's chat templates and the first config that reloads faithfully."""
    settings = _export_settings(base.tokenizer, folder) | converter_settings(base)
    fault = None
    for config in _configs_to_try(base, settings):
        write_json(folder / "tokenizer_config.json", portable_config(config))
        if "auto_map" in config:
            copy_tokenizer_code(folder)
        is_own_class = config["tokenizer_class"] == type(base.tokenizer).__name__
        if is_own_class and _keep_file_rules(folder, base, spec, words):
            return
        fault = _reload_fault(folder, spec, base, words)
        if fault is None:
            return
    if (folder / "config.json").exists():
        fault = f"beside this model, {fault}. Save the tokenizer without the model, and use .resize(model)"
    raise_if_faulty(fault)


def _keep_file_rules(folder: Path, base: MergeBase, spec: Spec, words: Words) -> bool:
    """Put back the rules of the base's own file, if `AutoTokenizer` then replaces them as it did for the base."""
    if base.file_rules is None:
        return False
    as_stored = base.file_rules.applied_to(spec)
    write_spec(folder, as_stored)
    if _reload_fault(folder, spec, base, words) is not None:
        write_spec(folder, spec)
        return False
    fault = _words_fault(Tokenizer.from_str(json.dumps(as_stored)), spec["model"]["vocab"], base, words)
    if fault is not None:
        logger.warning(
            f"Outside transformers, {fault}: the base's tokenizer.json has a rule that transformers drops. "
            "Give that file as the base to follow the rule everywhere."
        )
    return True


def write_spec(folder: Path, spec: Spec) -> None:
    (folder / "tokenizer.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")


def _export_settings(tokenizer: "PreTrainedTokenizerBase", folder: Path) -> _TokenizerConfig:
    """Copy the chat templates, and return the config. The base's other files would hold the old vocabulary."""
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        for template in Path(scratch).rglob("*.jinja"):
            copy = folder / template.relative_to(scratch)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(template, copy)
        saved = read_json(Path(scratch, "tokenizer_config.json"))
    kept = {name: value for name, value in saved.items() if name not in _STALE_SETTINGS and not name.endswith("_file")}
    return without_local_paths(kept) | {name: getattr(tokenizer, name) for name in CLASS_SETTINGS}


def _configs_to_try(base: MergeBase, settings: _TokenizerConfig) -> Iterator[_TokenizerConfig]:
    """From the base's own class to the one that transformers is least likely to override."""
    is_mana = "mana_format_version" in settings
    if not is_mana:
        if has_own_class(base.tokenizer):
            yield {**settings, "tokenizer_class": type(base.tokenizer).__name__}
        yield {**settings, "tokenizer_class": "PreTrainedTokenizerFast"}
    if base.kind == "byte-level":
        yield {**settings, **LOADING_CONFIG, "model_input_names": settings["model_input_names"]}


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


def _rank_folder_fault(folder: Path, base: RankBase, extension: Extension, words: Words) -> str | None:
    ranks = read_ranks(folder / ALL_RANKS)
    new_ranks = {token: rank for token, rank in ranks.items() if rank >= extension.start_id}
    if (folder / NEW_RANKS).read_bytes() != format_ranks(new_ranks):
        return f"{NEW_RANKS} and {ALL_RANKS} disagree"
    return rank_fault(ranks, base, extension, words)


def _spec_fault(spec: Spec, base: MergeBase, extension: Extension) -> str | None:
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


def _reload_fault(folder: Path, spec: Spec, base: Base, words: Words) -> str | None:
    """Of what `AutoTokenizer` makes of a folder whose `tokenizer.json` is `spec`.

    The two can differ: transformers rebuilds some tokenizers from code, by their class or by the `config.json` beside
    them.
    """
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises plain Exception
        return f"AutoTokenizer cannot open it: {first_line(error)}"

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

    fault = _words_fault(loaded.backend_tokenizer, vocabulary, base, words)
    if fault is None and isinstance(base, MergeBase):
        return settings_fault(loaded, base.tokenizer, PROBES)
    return fault


def _model_ids(model: models.Model, chunk: str) -> list[int]:
    return [token.id for token in model.tokenize(chunk)]


def _pipeline_state(tokenizer: Tokenizer) -> list[object]:
    """A value that is equal for two tokenizers if they cut text into the same chunks and treat those alike."""
    steps = (tokenizer.normalizer, tokenizer.pre_tokenizer)
    step_states = [None if step is None else step.__getstate__() for step in steps]
    return [tokenizer.model.ignore_merges, *step_states]


def _words_fault(tokenizer: Tokenizer, vocabulary: dict[str, int], base: Base, words: Words) -> str | None:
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


def settings_fault(
    loaded: "PreTrainedTokenizerBase", old: "PreTrainedTokenizerBase", texts: Sequence[str]
) -> str | None:
    """Of what no change to a vocabulary may touch."""
    lost_special_tokens = set(old.all_special_tokens) - set(loaded.all_special_tokens)
    if lost_special_tokens or loaded.special_tokens_map != old.special_tokens_map:
        return "its special tokens have changed"
    if (loaded.chat_template or None) != (old.chat_template or None):
        return "its chat template has changed"
    for text in texts:
        if _round_trip(loaded, text) != _round_trip(old, text):
            return f"it decodes {text[:30]!r} differently"
    return None


def _round_trip(tokenizer: "PreTrainedTokenizerBase", text: str) -> str:
    return tokenizer.decode(tokenizer.encode(text, verbose=False))
