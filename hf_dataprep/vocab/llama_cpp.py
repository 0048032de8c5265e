"""What llama.cpp's converter needs of a changed tokenizer.

It reads a SentencePiece-style tokenizer's order of merges from the scores in `tokenizer.model`. It recognises a
byte-level tokenizer by a hash of the ids of one text, so a folder keeps the base's ids, and a script that uses them.
"""

import json
import logging
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]
from tokenizers import Tokenizer

from hf_dataprep.errors import first_line
from hf_dataprep.model.files import LLAMA_CPP_BASE_IDS
from hf_dataprep.remote.spec import Spec, merges_of, unused_token
from hf_dataprep.tokenizer.patterns import PROBES
from hf_dataprep.vocab.base import MergeBase
from hf_dataprep.vocab.chunking import SPACE_MARK

logger = logging.getLogger(__name__)

_SENTENCEPIECE_FILE = "tokenizer.model"

# `chktxt` in llama.cpp's converter (MIT licence). All its known hashes are of this text, so it cannot change.
_HASHED_TEXT = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫️ "
    "(multiple emojis concatenated) ✅ 🦙🦙 3 33 333 3333 33333 333333 3333333 33333333 "
    "3.3 3..3 3...3 កាន់តែពិសេសអាច😁 ?我想在apple工作1314151天～ "
    "------======= нещо на Български ''''''```````\"\"\"\"......!!!!!!?????? "
    "I've been 'told he's there, 'RE you sure? 'M not sure I'll make it, 'D you like some tea? We'Ve a'lL"
)
_BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))
_Type = ModelProto.SentencePiece


def converter_settings(base: MergeBase) -> dict[str, str]:
    """For `tokenizer_config.json`: the ids by which the converter knows the first base."""
    settings = base.tokenizer.init_kwargs
    if LLAMA_CPP_BASE_IDS in settings:
        return {LLAMA_CPP_BASE_IDS: settings[LLAMA_CPP_BASE_IDS]}
    if "mana_format_version" in settings:
        return {}  # the converter does not know the base either
    return {LLAMA_CPP_BASE_IDS: json.dumps(base.tokenizer.encode(_HASHED_TEXT, verbose=False))}


def write_sentencepiece(folder: Path, base: MergeBase, spec: Spec) -> None:
    """`spec` describes the tokenizer in the folder."""
    content = _sentencepiece_model(base, spec).SerializeToString()
    fault = _sentencepiece_fault(content, base, Tokenizer.from_str(json.dumps(spec)))
    if fault is None:
        (folder / _SENTENCEPIECE_FILE).write_bytes(content)
    else:
        logger.warning(f"No {_SENTENCEPIECE_FILE} was written, since {fault}. llama.cpp will split words differently.")


def _sentencepiece_model(base: MergeBase, spec: Spec) -> ModelProto:
    """SentencePiece joins the pair whose token has the highest score, so scores fall in the order of the merges."""
    scores: dict[str, int] = {}
    for left, right in merges_of(spec):
        scores.setdefault(left + right, -len(scores))
    lowest_score = -len(scores)

    model = ModelProto()
    added = {token["content"]: token for token in spec["added_tokens"]}
    vocabulary = spec["model"]["vocab"] | {content: token["id"] for content, token in added.items()}
    unknown = spec["model"].get("unk_token") or base.tokenizer.unk_token
    for token in sorted(vocabulary, key=vocabulary.__getitem__):
        if token == unknown:
            token_type = _Type.UNKNOWN
        elif token in _BYTE_TOKENS:
            token_type = _Type.BYTE
        elif token in added:
            token_type = _Type.CONTROL if added[token]["special"] else _Type.USER_DEFINED
        elif token == unused_token(vocabulary[token]):
            token_type = _Type.UNUSED
        elif token not in scores and _is_cut_out(token, base):
            token_type = _Type.USER_DEFINED
        else:
            token_type = _Type.NORMAL
        model.pieces.add(piece=token, score=scores.get(token, lowest_score), type=token_type)

    settings = model.trainer_spec
    settings.model_type = TrainerSpec.BPE
    settings.vocab_size = len(vocabulary)
    settings.byte_fallback = True
    for role in ("unk", "bos", "eos", "pad"):
        token = getattr(base.tokenizer, f"{role}_token")
        setattr(settings, f"{role}_id", vocabulary.get(token, -1))
        if token in vocabulary:
            setattr(settings, f"{role}_piece", token)

    [chunks] = base.chunker.split(["a"])
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.add_dummy_prefix = chunks[0].startswith(SPACE_MARK)
    model.normalizer_spec.remove_extra_whitespaces = False
    return model


def _is_cut_out(token: str, base: MergeBase) -> bool:
    """transformers turns a user-defined token, such as Mistral's `[REFERENCE_DOC_0]`, into a pre-tokenizer's rule."""
    return len(token) > 1 and token.encode() in base.chunker.split([f"a{token}a"])[0]


def _sentencepiece_fault(content: bytes, base: MergeBase, tokenizer: Tokenizer) -> str | None:
    try:
        processor = SentencePieceProcessor(model_proto=content)
    except RuntimeError as error:
        return f"SentencePiece cannot hold this vocabulary ({first_line(error)})"

    # Tokenizers differ on a space at the start of a text, and SentencePiece takes a control token for plain text.
    texts = ["a " + text.replace("▁", " ") for text in [*PROBES, *tokenizer.get_vocab()]]
    texts = [text for text, holds in zip(texts, base.chunker.holds_added_token(texts), strict=True) if not holds]
    expected = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    for text, ids, encoded in zip(texts, processor.encode(texts), expected, strict=True):
        if ids != encoded.ids:
            return f"SentencePiece would give {text[:30]!r} other ids"
    return None
