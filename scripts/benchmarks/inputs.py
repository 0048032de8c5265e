"""Chats and tokenizers that several benchmarks use."""

import random
import shutil
import sys
from functools import cache
from itertools import islice

from measuring import ROOT, enciphered_copies, read_rows
from processes import WORK

sys.path.insert(0, str(ROOT))
from tests.support.chats import chat
from tests.support.tokenizers import from_hub, mistral_file

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MOST_COPIES = 100


def distinct_chats(count):
    """Alpaca rows, and passages of the mixed corpus cut into a question and an answer, so that no text repeats."""
    rows = []
    for language in ("en", "zh"):
        alpaca = read_rows(f"chat/alpaca/alpaca_{language}.jsonl.zst")
        rows += [chat(row["instruction"], row["output"]) for row in alpaca]
    documents = enciphered_copies(read_rows("mixed/corpus.jsonl.zst"), _MOST_COPIES)
    passages = (row["text"][start : start + 1400] for row in documents for start in (0, 1400))
    from_passages = (chat(text[:200], text[200:]) for text in passages if len(text) > 300)
    rows += islice(from_passages, max(0, count - len(rows)))
    random.Random(0).shuffle(rows)
    return rows[:count]


@cache
def tokenizer_folder(name):
    """On the disk, so that no time goes to the network. It is saved as transformers builds it."""
    from transformers import AutoTokenizer

    folder = WORK / name.replace("/", "-")
    AutoTokenizer.from_pretrained(from_hub(name)).save_pretrained(folder)
    return folder


@cache
def tekken_as_converted():
    """As transformers converts it, which is what the peers need."""
    from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

    file = shutil.copy(mistral_file("tekken"), WORK / "tekken.json")
    convert_tekken_tokenizer(str(file)).save_pretrained(WORK / "tekken-converted")
    return WORK / "tekken-converted"
