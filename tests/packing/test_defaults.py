"""What `pack` and `tokenize` do with no option given: by the command, the function, the builder and `.map` alike."""

import json
import random
import shutil
from collections import Counter
from functools import cache

import fsspec
import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, GPT2Config, PreTrainedTokenizerFast

import hf_dataprep as hd
from tests.packing.test_documents import base, documents, ids_of, pieces_of
from tests.support.chats import chat, random_chats
from tests.support.files import FIXTURES, FOOD, LAW, write_rows
from tests.support.processes import command
from tests.support.tokenizers import from_hub, mana, mistral

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
END_OF_TEXT, END_OF_TURN = 0, 2


def instruct():
    """A token for each byte, and the special tokens of SmolLM2-Instruct."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(special)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=CHATML)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instruct")
    instruct().save_pretrained(folder)
    return str(folder)


def by_command(file, **options):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    command(f"pack {file} {flags} --out {file}-packs --overwrite")
    return pq.read_table(f"{file}-packs/data").to_pylist()


def by_function(file, **options):
    return hd.pack(file, **options).dataset.to_list()


def by_builder(file, **options):
    hd.register()
    return list(load_dataset("hf_dataprep.mistral_pack", data_files=str(file), split="train", **options))


def by_stream(file, **options):
    return by_builder(file, streaming=True, window=7, **options)


def by_map(file, **options):
    frame = pd.read_json(file, lines=True) if file.is_file() else pq.read_table(file / "data").to_pandas()
    rows = Dataset.from_pandas(frame)
    packer = hd.ChatPacker(**options)
    return rows.map(packer, batched=True, with_indices=True, remove_columns=rows.column_names).to_list()


every_way = pytest.mark.parametrize("pack", [by_command, by_function, by_builder, by_stream, by_map])


def learned_by_row(packs):
    learned = {}
    for row, _, labels in pieces_of(packs):
        learned.setdefault(row, []).extend(label for label in labels if label != -100)
    return learned


def all_pieces(packs):
    return sorted(pieces_of(packs))


@every_way
@pytest.mark.parametrize("chats_first", [False, True])
def test_each_row_is_packed_by_its_kind(pack, chats_first, saved, tmp_path):
    texts = [{"text": f"page {number}"} for number in range(5)]
    chats = [chat(f"secret {number}", f"answer {number}") for number in range(20)]
    rows = [*chats, *texts] if chats_first else [*texts, *chats, *texts]
    learned = learned_by_row(pack(write_rows(tmp_path / "a.jsonl", rows), tokenizer=saved))
    assert [instruct().decode(learned[number]) for number in range(len(rows))] == [
        f"{row['text'][1:]}<|endoftext|>" if "text" in row else f"{row['messages'][1]['content']}<|im_end|>"
        for row in rows
    ]


def test_kinds_in_one_table_are_reported_and_survive_checkpoints(saved, tmp_path):
    (file := tmp_path / "a.csv").write_text("text,question,answer\na page,,\n,why?,because\n")
    tokenizer = shutil.copytree(saved, tmp_path / "tokenizer")
    engine = hd.Engine(work_dir=tmp_path / "work", run_name="same")
    first = hd.pack(file, tokenizer, engine=engine)
    assert first.report["kinds"] == ["chats", "documents"] and first.report["options"]["template"] == "chat_template"
    assert instruct().decode(learned_by_row(first.dataset)[1]) == "because<|im_end|>"

    (tokenizer / "chat_template.jinja").write_text(f"Hello{CHATML}")
    assert hd.pack(file, tokenizer, engine=engine).report["tokens"] == first.report["tokens"] + len("Hello")


def test_a_chat_among_documents_is_a_bad_row_for_a_tokenizer_with_no_template(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [*documents(2), chat("q", "a")])
    with pytest.raises(hd.DataprepError, match="line 3: a chat among other rows.*no chat template"):
        hd.pack(file, base())
    assert hd.pack(file, base(), on_error="skip").report["rows_out"] == 2


@every_way
def test_the_ids_of_another_tokenizer_are_refused(pack, saved, tmp_path):
    hd.tokenize(documents(5), saved).save(tmp_path / "tokens")
    base().save_pretrained(tmp_path / "other")
    with pytest.raises(hd.DataprepError, match="with another tokenizer|not what this tokenizer makes"):
        pack(tmp_path / "tokens", tokenizer=str(tmp_path / "other"))


def test_the_report_of_tokenize_is_found_however_its_rows_are_named(tmp_path):
    tokens = hd.tokenize(documents(5), mana(290), keep_columns=[])
    folder = tokens.save(tmp_path / "tokens")
    url = f"memory://{tmp_path.name}/tokens"
    fsspec.filesystem("memory").put(str(folder), url, recursive=True)
    for source in (tokens, [documents(1), tokens], folder, f"{folder}/data/*.parquet", url):
        with pytest.raises(hd.DataprepError, match="was tokenized with another tokenizer"):
            hd.pack(source, base())
        assert hd.pack(source, mana(290)).report["kinds"] == ["documents"]


def test_encoded_chats_of_another_tokenizer_are_refused():
    rows = [chat(text["text"], text["text"]) for text in documents(5)]
    encoded = Dataset.from_list(rows).map(hd.ChatEncoder(instruct()), batched=True)
    assert hd.pack(encoded, instruct()).report["rows_out"] == 5
    with pytest.raises(hd.DataprepError, match="not what this tokenizer makes"):
        hd.pack(encoded, base())


def test_the_digest_in_a_stored_report_is_understood():
    assert hd.pack(FIXTURES / "tokenized-v1", FIXTURES / "tokenizer-v1").report["rows_left_out"] == {}
    with pytest.raises(hd.DataprepError, match="another tokenizer"):
        hd.pack(FIXTURES / "tokenized-v1", base())


@every_way
@pytest.mark.parametrize("append_eos", [False, True])
def test_what_tokenize_wrote_is_packed_as_its_documents_are(pack, append_eos, saved, tmp_path):
    hd.tokenize(documents(20), saved, append_eos=append_eos).save(tmp_path / "tokens")
    expected = hd.pack(documents(20), saved, 64).dataset
    assert all_pieces(pack(tmp_path / "tokens", tokenizer=saved, max_length=64)) == all_pieces(expected)


def test_ids_alone_are_documents_and_get_an_end_only_if_they_are_known_to_be_whole():
    tokens = hd.tokenize(documents(20), base(), keep_columns=[])
    for options in ({}, {"kind": "documents"}):
        packed = hd.pack(tokens, base(), 64, **options)
        assert packed.dataset[:] == hd.pack(documents(20), base(), 64).dataset[:] and "(documents)" in str(packed)
    blocks = [{"input_ids": [5] * 64, "labels": [5] * 64}, {"input_ids": [6] * 128}]
    assert sorted(hd.pack(blocks, base(), 64, trust_ids="blocks").dataset["input_ids"]) == [
        [5] * 64,
        [6] * 64,
        [6] * 64,
    ]


def test_ids_that_nothing_can_verify_are_refused_unless_the_user_vouches(tmp_path):
    tokens = hd.tokenize(documents(20), base(), keep_columns=[])
    loaded = load_dataset(str(tokens.save(tmp_path / "tokens")), split="train")
    for rows in (tokens.dataset, loaded):
        with pytest.raises(hd.DataprepError, match="whole document.*trust_ids"):
            hd.pack(rows, base())
        with pytest.raises(hd.DataprepError, match="whole document"):
            hd.ChatPacker(base())(rows[:])
    assert hd.pack(loaded, base(), 64, trust_ids="whole").dataset[:] == hd.pack(documents(20), base(), 64).dataset[:]
    with pytest.raises(hd.DataprepError, match="another tokenizer"):
        hd.pack(tokens, instruct(), trust_ids="whole")


def test_ids_with_no_text_are_packed_only_by_the_tokenizer_that_gives_them_again():
    ways = [(random_chats(5), hd.ChatEncoder(instruct())), (documents(5), hd.TextEncoder(instruct(), append_eos=True))]
    for rows, encoder in ways:
        encoded = Dataset.from_list(rows).map(encoder, batched=True, remove_columns=list(rows[0]))
        expected = all_pieces(hd.pack(rows, instruct()).dataset)
        assert all_pieces(hd.pack(encoded, instruct()).dataset) == expected
        assert all_pieces(Dataset.from_dict(hd.ChatPacker(instruct())(encoded[:]))) == expected
        with pytest.raises(hd.DataprepError, match="seem to be another tokenizer's.*trust_ids"):
            hd.pack(encoded, mana())


def test_the_bare_ids_of_a_sentencepiece_chat_are_known_again():
    tokenizer = mistral("v3")
    rows = [chat("Who is there?", "It is me.", "And who else?", "Nobody.")]
    encoded = Dataset.from_list(rows).map(hd.ChatEncoder(tokenizer), batched=True, remove_columns="messages")
    assert hd.pack(encoded, tokenizer).dataset["labels"][:] == encoded["labels"][:]


def test_a_quoted_special_token_stays_text(saved, tmp_path):
    rows = [{"text": "GPT-2 puts <|endoftext|> between pages."}]
    write_rows(tmp_path / "a.jsonl", rows)
    command(f"tokenize {tmp_path}/a.jsonl --tokenizer {saved} --out {tmp_path}/out")
    for result in (
        pq.read_table(tmp_path / "out/data").to_pydict(),
        hd.tokenize(rows, instruct()).dataset,
        Dataset.from_list(rows).map(hd.TextEncoder(saved), batched=True),
    ):
        [ids] = result["input_ids"]
        assert END_OF_TEXT not in ids and instruct().decode(ids) == rows[0]["text"]
    assert END_OF_TEXT in hd.tokenize(rows, saved, split_special_tokens=False).dataset[0]["input_ids"]


@every_way
@pytest.mark.parametrize("strategy", ["best_fit", "in_order"])
def test_every_end_is_learned_and_every_pack_has_a_label(pack, strategy, saved, tmp_path):
    rows = [{"text": "a" * length} for length in [16] * 32 + [32, 15, 17]]
    packs = pack(write_rows(tmp_path / "a.jsonl", rows), tokenizer=saved, max_length=16, strategy=strategy)
    assert [labels.count(END_OF_TEXT) for labels in learned_by_row(packs).values()] == [1] * len(rows)
    assert all(max(one["labels"]) >= 0 and len(one["labels"]) <= 16 for one in packs)


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "concatenate"])
def test_pieces_of_a_prompt_alone_make_no_pack(strategy, saved, tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [{"prompt": "p" * (40 + n), "completion": "c" * 9} for n in range(20)])
    options = {"tokenizer": saved, "max_length": 16, "kind": "completions", "overflow": "split", "strategy": strategy}
    packed = hd.pack(file, **options)
    assert all(max(labels) >= 0 for labels in packed.dataset["labels"])
    assert packed.report["tokens_left_out"]["nothing to learn"] > 0 and packed.report["rows_out"] >= 19
    assert all_pieces(by_stream(file, **options)) == all_pieces(packed.dataset)


@every_way
def test_the_end_token_can_be_named(pack, saved, tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [{"text": "a page"}])
    assert pack(file, tokenizer=saved, end_token="<|im_end|>")[0]["input_ids"][-1] == END_OF_TURN
    with pytest.raises(hd.DataprepError, match=r"no token '<\|endoftxt\|>'. Did you mean '<\|endoftext\|>'"):
        pack(file, tokenizer=saved, end_token="<|endoftxt|>")


def test_documents_end_with_the_end_of_text_and_completions_with_the_eos(saved, tmp_path):
    rows = [{"text": "a page"}]
    trained = hd.train_tokenizer({"a": 1}, 258, special_tokens=["<|im_end|>", "<|endoftext|>"]).save(tmp_path / "mana")
    for tokenizer in (saved, trained, from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")):
        vocabulary = AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False).get_vocab()
        results = [hd.pack(rows, tokenizer), hd.tokenize(rows, tokenizer, append_eos=True)]
        assert [result.dataset[0]["input_ids"][-1] for result in results] == [vocabulary["<|endoftext|>"]] * 2
    assert hd.TextEncoder(saved, end_token="<|im_end|>").encode(["a"]).to_pylist()[0][-1] == END_OF_TURN
    completion = hd.pack([{"prompt": "a", "completion": "b"}], saved, kind="completions")
    assert completion.dataset[0]["input_ids"][-1] == END_OF_TURN


@every_way
def test_packs_are_never_longer_than_the_context(pack, saved, tmp_path):
    model = shutil.copytree(saved, tmp_path / "model")
    GPT2Config(n_positions=48).save_pretrained(model)
    file = write_rows(tmp_path / "a.jsonl", documents(10))
    assert max(len(one["input_ids"]) for one in pack(file, tokenizer=str(model))) == 48
    with pytest.raises(hd.DataprepError, match="is 49, and the tokenizer's model takes 48"):
        pack(file, tokenizer=str(model), max_length=49)


def test_the_context_is_the_configs_or_else_the_tokenizers(tmp_path):
    def chosen(tokenizer):
        return hd.pack(documents(1), tokenizer).report["options"]["max_length"]

    tokenizer = instruct()
    assert chosen(tokenizer) == 4096
    tokenizer.model_max_length = 100
    tokenizer.save_pretrained(tmp_path)
    assert chosen(tokenizer) == chosen(tmp_path) == 100
    for context, expected in [(200, 200), (10_000, 4096)]:
        (tmp_path / "config.json").write_text(json.dumps({"text_config": {"max_position_embeddings": context}}))
        assert chosen(tmp_path) == chosen(PreTrainedTokenizerFast.from_pretrained(tmp_path)) == expected
    assert chosen(from_hub("openai-community/gpt2")) == 1024


@cache
def books():
    """Five, of about 12,000 tokens each."""
    generator = random.Random(0)
    return [{"text": " ".join(generator.choices(FOOD + LAW, k=3000))[:12_000]} for _ in range(5)]


def share_of_rows_from(first_row, packs):
    tokens = Counter()
    for row, ids, _ in pieces_of(packs):
        tokens[row >= first_row] += len(ids)
    return tokens[True] / tokens.total()


@settings(max_examples=15, deadline=None)
@given(st.floats(0.01, 0.95), st.sampled_from([64, 1000, 4096, 20_000]), st.integers(0, 9))
def test_books_give_any_share_of_replay(saved, share, max_length, seed):
    packed = hd.pack(documents(40), saved, max_length, replay=books(), replay_share=share, seed=seed)
    assert share_of_rows_from(40, packed.dataset) == pytest.approx(share, rel=0.01)
    whole = [bytes(min(token, 255) for token in ids_of(book["text"], instruct())[:-1]) + b"\0" for book in books()]
    for row, ids, _ in pieces_of(packed.dataset):
        assert row < 40 or bytes(min(token, 255) for token in ids) in whole[row - 40]


def test_books_give_their_share_of_a_mix_and_of_its_validation_split(saved, tmp_path):
    write_rows(tmp_path / "pages.jsonl", documents(300))
    write_rows(tmp_path / "books.jsonl", books())
    entries = "pages: {data_paths: [pages.jsonl], share: 80%}, books: {data_paths: [books.jsonl], share: 20%}"
    (mix := tmp_path / "mix.yaml").write_text(f"tokens: 20k\ndataset: {{{entries}}}")
    options = {"tokenizer": saved, "max_length": 1024, "mix": mix, "validation_share": 0.05}
    packed = hd.pack(None, **options)
    assert packed.report["tokens"] == pytest.approx(20_000, rel=0.005)
    assert packed.report["validation"]["tokens"] == pytest.approx(1000, rel=0.1)
    assert share_of_rows_from(300, packed.dataset) == pytest.approx(0.2, abs=0.002)
    assert share_of_rows_from(300, packed.validation) == pytest.approx(0.2, abs=0.02)
    assert learned_by_row(packed.dataset).keys().isdisjoint(learned_by_row(packed.validation))
    hd.register()
    assert load_dataset("hf_dataprep.mistral_pack", split="train", **options)[:] == packed.dataset[:]


def test_a_share_that_whole_rows_cannot_give_is_refused(saved):
    for share in (0.01, 0.11):
        with pytest.raises(hd.DataprepError, match=f"validation split of {share:.0%}.*5 rows.*shortest has 20.0%"):
            hd.pack(books(), saved, validation_share=share)
    one_book = hd.pack(books(), saved, 16_384, validation_share=0.2)
    assert "Validation: 1 pack, from 1 row\n" in f"{one_book}\n"
    with pytest.raises(hd.DataprepError, match="'replay' is to give .* tokens, and its rows.* give 0"):
        hd.pack(documents(3), saved, replay=[chat("q", "a" * 2000)])
    assert hd.pack(documents(100), saved, replay=random_chats(100)).report["sources"][1]["share"] > 0.19


@pytest.mark.parametrize(
    ("budget", "amount", "fix"), [("tokens: 1210\n", "share: 1", "its share"), ("", "ratio: 121", "its ratio")]
)
def test_a_mix_that_repeats_an_entry_says_so(budget, amount, fix, saved, tmp_path, caplog):
    write_rows(tmp_path / "a.jsonl", [{"text": "123456789"}])
    (mix := tmp_path / "mix.yaml").write_text(f"{budget}dataset: {{tiny: {{data_paths: [a.jsonl], {amount}}}}}")
    hd.register()
    hd.pack(None, saved, mix=mix)
    load_dataset("hf_dataprep.mistral_pack", tokenizer=saved, mix=mix)
    assert caplog.text.count("entry 'tiny' is repeated 121.0 times") == 2 and f"lower {fix}" in caplog.text
