import json
import random
from collections import Counter

import pytest
import tiktoken
from sentencepiece import SentencePieceProcessor
from tokenizers import processors
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.tokenizer.patterns import PATTERNS, PROBES
from hf_dataprep.vocab import prune
from hf_dataprep.vocab.pruning import choose_ids
from tests.support import bases
from tests.support.bases import BYTES, count_tokens, encode
from tests.support.files import FIXTURES, target_rows, write_rows
from tests.support.processes import command
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import SAMPLE, mana, mistral, tiny_mistral

CORPUS = target_rows()
TEXTS = [*SAMPLE, *PROBES, *bases.texts(5)]


def roberta_style():
    tokenizer = bases.plain(special={"<s>": 300, "</s>": 301}, bos_token="<s>", eos_token="</s>")
    tokenizer.backend_tokenizer.post_processor = processors.RobertaProcessing(("</s>", 301), ("<s>", 300))
    return tokenizer


def cats():
    """Two merges spell "cat", of which only ca + t ever applies."""
    tokens = BYTES | {b"ca": 256, b"at": 257, b"cat": 258, b"cats": 259}
    return bases.plain(tokens, [(b"c", b"a"), (b"a", b"t"), (b"c", b"at"), (b"ca", b"t"), (b"cat", b"s")])


def assert_is_pruned_from(base, pruned, loaded):
    id_map = pruned.id_map
    assert loaded.get_vocab() == {token: id_map[i] for token, i in base.get_vocab().items() if i in id_map}
    assert sorted(id_map.values()) == list(range(len(loaded)))
    assert loaded.special_tokens_map == base.special_tokens_map
    assert loaded.chat_template == base.chat_template
    unchanged = 0
    for text in [*TEXTS, *CORPUS[0]["text"].split(), "".join(base.get_added_vocab())]:
        old_ids, new_ids = base.encode(text), loaded.encode(text)
        assert loaded.decode(new_ids) == base.decode(old_ids)
        if set(old_ids) <= id_map.keys():
            assert new_ids == [id_map[old_id] for old_id in old_ids]
            unchanged += 1
    assert unchanged > 10


@pytest.mark.parametrize("make", [bases.gpt2, bases.qwen2, bases.llama3, bases.smol, roberta_style, mana])
def test_a_saved_folder_has_the_kept_tokens_and_reads_any_text(make, tmp_path):
    base = make()
    vocabulary = base.get_vocab()
    pruned = hd.prune_vocab(base, CORPUS, 275, held_out=[{"text": text} for text in TEXTS])
    loaded = AutoTokenizer.from_pretrained(pruned.save(tmp_path / "out"), trust_remote_code=False)
    assert len(loaded) == len(pruned.tokenizer) == 275
    assert_is_pruned_from(base, pruned, loaded)
    assert base.get_vocab() == vocabulary
    cost = pruned.report["cost"]
    assert cost["tokens_before"] == count_tokens(base, TEXTS) < count_tokens(loaded, TEXTS) == cost["tokens_after"]
    assert json.loads((tmp_path / "out" / "id_map.json").read_text())["old_ids"] == list(pruned.id_map)


def test_a_sentencepiece_style_base_falls_back_on_bytes(tmp_path):
    only_in_full_suite("it prunes a real vocabulary")
    base = mistral("v1")
    pruned = hd.prune_vocab(base, CORPUS, 700)
    loaded = AutoTokenizer.from_pretrained(pruned.save(tmp_path / "out"))
    assert_is_pruned_from(base, pruned, loaded)
    assert "机" in base.get_vocab()
    assert loaded.tokenize("机")[-3:] == ["<0xE6>", "<0x9C>", "<0xBA>"]
    assert pruned.report["cost"]["share_added"] == 0
    processor = SentencePieceProcessor(str(tmp_path / "out" / "tokenizer.model"))
    assert processor.encode(SAMPLE[1]) == encode(loaded, SAMPLE[1])


def test_ranks_stay_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "corpus.jsonl", CORPUS)
    file = bases.rank_file(tmp_path)
    start = f"prune-vocab {file} --pattern qwen --corpus corpus.jsonl --vocab-size 270"
    command(f"{start} --special-token <|end|>=400 --keep-id 299 --out a")
    with pytest.raises(hd.DataprepError, match="lists no special tokens"):
        hd.prune_vocab(file, CORPUS, 270, pattern="qwen", resize_model=tiny_mistral(401))
    old = tiktoken.Encoding(
        "old", pat_str=PATTERNS["qwen"], mergeable_ranks=bases.ranks(), special_tokens={"<|end|>": 400}
    )
    pruned = hd.prune_vocab(old, CORPUS, 270, keep_ids=[299])
    assert (pruned.id_map[299], pruned.id_map[400]) == (268, 269)
    loaded = AutoTokenizer.from_pretrained("a", trust_remote_code=False)
    for text in [*TEXTS, "a<|end|>"]:
        ids = pruned.encoding.encode(text, allowed_special="all")
        assert ids == encode(loaded, text)
        assert pruned.encoding.decode(ids) == text
    for base in (pruned, "a"):
        assert hd.extend_vocab(base, words=["zq"]).encoding.encode("zq") == [270]


@pytest.mark.parametrize(
    ("size", "kept"), [(259, {"ca", "cat", "cats"}), (258, {"ca", "cat"}), (257, {"ca"}), (256, set())]
)
def test_a_step_towards_a_common_token_stays_and_a_merge_that_never_applies_protects_nothing(size, kept):
    pruned = hd.prune_vocab(cats(), [{"text": "cat\n" * 9 + "cats"}], size)
    assert {token for token in pruned.tokenizer.get_vocab() if len(token) > 1} == kept


def slowly_chosen(parts, uses, protected, size):
    parts, uses = dict(parts), Counter(uses)
    while len(parts) > size:
        leaves = set(parts) - protected - {part for made_from in parts.values() for part in made_from}
        rarest = min(leaves, key=lambda token: (uses[token], -token))
        for part in parts.pop(rarest):
            uses[part] += uses[rarest]
    return sorted(parts)


@pytest.mark.parametrize("seed", range(20))
def test_the_heap_chooses_as_a_plain_loop_does(seed):
    generator = random.Random(seed)
    parts = {token: tuple(generator.choices(range(token), k=2)) if token > 4 else () for token in range(60)}
    case = (parts, {token: generator.randrange(5) for token in parts}, {*range(5), 9}, generator.randrange(12, 60))
    assert choose_ids(*case) == slowly_chosen(*case)


def test_a_token_that_loses_its_step_is_caught(monkeypatch):
    monkeypatch.setattr(prune, "choose_ids", lambda *_: [*range(256), 258])
    with pytest.raises(hd.DataprepError, match="can no longer be reached"):
        hd.prune_vocab(cats(), CORPUS, 257)


def test_refusals_give_advice_that_works():
    base = bases.qwen2()
    for size, options, message in [
        (len(base), {}, "removes none"),
        (100, {}, "Use 260 or more"),
        (280, {"keep_ids": [999]}, "no token with the id 999"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.prune_vocab(base, CORPUS, size, **options)
    assert len(hd.prune_vocab(base, CORPUS, 260).tokenizer) == 260
    with pytest.raises(hd.DataprepError, match="corpus is empty"):
        hd.prune_vocab(base, [{"text": ""}], 280)


def test_a_stored_folder_opens():
    folder = FIXTURES / "pruned-v1"
    assert json.loads((folder / "id_map.json").read_text()) == {"format_version": 1, "old_ids": [*range(257), 258]}
    assert AutoTokenizer.from_pretrained(folder).encode("cats") == [257, ord("s")]
    assert hd.prune_vocab(folder, CORPUS, 257).tokenizer.encode("cat") == [256, ord("t")]
