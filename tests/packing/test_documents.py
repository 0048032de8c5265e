"""Packing plain text: pieces, strategies, kinds of input, and the account of tokens."""

import json
import random
from collections import defaultdict
from functools import cache

import pyarrow.parquet as pq
import pytest
import torch
from datasets import Dataset, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, MistralCommonBackend, Trainer, TrainingArguments

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import FIXTURES, LAW, read_rows, shared, write_rows
from tests.support.processes import command
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import from_hub, mana, mistral, mistral_file, tiny_mistral


@cache
def base():
    """A base model's tokenizer: it has no chat template."""
    tokenizer = mana(300)
    tokenizer.chat_template = None
    return tokenizer


def documents(count=60, longest=40, seed=0):
    generator = random.Random(seed)
    return [{"text": f"{n} " + " ".join(generator.choices(LAW, k=generator.randint(1, longest)))} for n in range(count)]


def ids_of(text, tokenizer):
    return [*tokenizer(text, split_special_tokens=True)["input_ids"], tokenizer.eos_token_id]


def pieces_of(packs):
    """(row, ids, labels) of each piece. It also checks what holds for any pack."""
    for pack in packs:
        start = 0
        for row, length in zip(pack["source_rows"], pack["seq_lengths"], strict=True):
            assert pack["position_ids"][start : start + length] == list(range(length))
            yield row, pack["input_ids"][start : start + length], pack["labels"][start : start + length]
            start += length
        assert start == len(pack["input_ids"])


def pieces_by_row(packs):
    by_row = defaultdict(list)
    for row, ids, _ in pieces_of(packs):
        by_row[row].append(ids)
    return by_row


def cut(ids, length):
    return [ids[start : start + length] for start in range(0, len(ids), length)]


def cut_with_no_lone_end(ids, length):
    if len(ids) > length and len(ids) % length == 1:
        return [*cut(ids[:-2], length), ids[-2:]]
    return cut(ids, length)


@settings(max_examples=25)
@given(st.integers(3, 90), st.sampled_from(["best_fit", "in_order"]), st.integers(0, 9))
def test_long_documents_are_cut_and_no_token_is_lost(max_length, strategy, seed):
    rows = [*documents(12, seed=seed), {"text": "a <|end|> b"}]
    packed = hd.pack(rows, base(), max_length, strategy=strategy)
    expected = [ids_of(row["text"], base()) for row in rows]
    found = pieces_by_row(packed.dataset)
    assert [sorted(found[n]) for n in range(len(rows))] == [
        sorted(cut_with_no_lone_end(ids, max_length)) for ids in expected
    ]
    assert all(labels == [-100, *ids[1:]] for _, ids, labels in pieces_of(packed.dataset))
    assert max(map(len, packed.dataset["input_ids"])) <= max_length
    report = packed.report
    assert report["tokens_in"] == report["tokens"] == sum(map(len, expected)) and report["tokens_left_out"] == {}
    assert report["learned_tokens"] == sum(label != -100 for labels in packed.dataset["labels"] for label in labels)


def test_a_document_has_what_its_tokenizer_adds_and_one_end_token():
    tokenizer = mistral("v3")
    [ids] = hd.pack([{"text": "Hello </s>"}], tokenizer).dataset["input_ids"]
    assert ids == ids_of("Hello </s>", tokenizer) and ids.count(tokenizer.eos_token_id) == 1


def test_a_document_starts_as_mistrals_own_tokenizer_starts_it():
    tokenizer = MistralCommonBackend(mistral_file("v13-tekken"))
    expected = [*tokenizer("Hello </s>")["input_ids"], tokenizer.eos_token_id]
    assert hd.pack([{"text": "Hello </s>"}], tokenizer).dataset["input_ids"][:] == [expected]
    mapped = Dataset.from_list([{"text": "Hello </s>"}]).map(hd.ChatPacker(tokenizer), batched=True)
    assert mapped["input_ids"][:] == [expected] and expected[0] == tokenizer.bos_token_id


def test_concatenating_gives_full_rows_in_order_and_counts_the_rest():
    rows = [row | {"lang": "ab"[n % 2]} for n, row in enumerate(documents())]
    stream = [token for row in rows for token in ids_of(row["text"], base())]
    packed = hd.pack(rows, base(), 64, strategy="concatenate")
    assert packed.dataset["input_ids"][:] == cut(stream, 64)[: len(stream) // 64]
    assert packed.report["tokens_left_out"] == {"after the last full pack": len(stream) % 64} != {}
    assert all(labels == [-100, *ids[1:]] for _, ids, labels in pieces_of(packed.dataset))

    grouped = hd.pack(rows, base(), 64, strategy="concatenate", group_by="lang").dataset
    assert {len(ids) for ids in grouped["input_ids"]} == {64}
    assert all({rows[row]["lang"] for row in pack["source_rows"]} == {pack["lang"]} for pack in grouped)
    assert 'strategy="best_fit"' in str(hd.pack(rows[:3], base(), 4096, strategy="concatenate"))
    with pytest.raises(hd.DataprepError, match="cannot be concatenated"):
        hd.pack([chat("q", "a")], byte_tokenizer(), strategy="concatenate", on_error="skip")


def test_a_loss_of_tokens_names_its_remedy():
    all_ids = [ids_of(row["text"], base()) for row in documents()]
    rows = [{"input_ids": ids, "labels": [-100, *ids[1:]]} for ids in all_ids]
    skipping = hd.pack(rows, base(), 64, trust_ids="whole")
    assert skipping.report["tokens_left_out"] == {"too long": sum(len(ids) for ids in all_ids if len(ids) > 64)}
    assert "of the tokens were left out (too long)" in str(skipping) and '`overflow="split"`' in str(skipping)
    splitting = hd.pack(rows, base(), 64, overflow="split", trust_ids="whole")
    assert splitting.dataset.to_list() == hd.pack(documents(), base(), 64).dataset.to_list()
    assert "Warning" not in str(splitting)


def test_truncated_tokens_are_counted_for_documents_and_chats():
    for rows, tokenizer in [(documents(), base()), ([chat("q", "a", "r" * 30, "b" * 30)], byte_tokenizer())]:
        whole = hd.pack(rows, tokenizer, 4096).report["tokens"]
        report = hd.pack(rows, tokenizer, 32, overflow="truncate").report
        assert report["tokens_in"] == whole and report["tokens_left_out"] == {"truncated": whole - report["tokens"]}


def test_a_prompt_and_completion_without_a_template_learn_only_the_completion():
    rows = [
        {"prompt": "2 + 2 =", "completion": " the court shall"},
        {"prompt": "court " * 20, "completion": "judge " * 20},
    ]
    packed = hd.pack(rows, base(), 32, overflow="split", strategy="in_order")
    learned = defaultdict(list)
    for row, _, labels in pieces_of(packed.dataset):
        learned[row] += [label for label in labels if label != -100]
    assert base().decode(learned[0]) == " the court shall<|end|>" and "court" not in base().decode(learned[1])
    assert packed.report["kinds"] == ["completions"]
    assert packed.report["learned_tokens"] == len(learned[0]) + len(learned[1])
    with_template = byte_tokenizer()
    assert [hd.pack(rows[:1], with_template, kind=kind).report["kinds"] for kind in (None, "completions")] == [
        ["chats"],
        ["completions"],
    ]


@pytest.mark.parametrize(
    ("row", "options", "kind"),
    [
        ({"Text": "a", "prompt": "Write about a."}, {}, "documents"),
        ({"text": "a", **chat("q", "a")}, {}, "chats"),
        ({"text": "a", **chat("q", "a")}, {"kind": "documents"}, "documents"),
        ({"text": "\n\nHuman: q\n\nAssistant: a"}, {}, "chats"),
        ({"doc": {"body": "a"}}, {"text_columns": "doc.body"}, "documents"),
    ],
)
def test_a_rows_columns_or_an_option_tells_the_kind(row, options, kind):
    for rows in ([row], iter([row, row])):
        report = hd.pack(rows, byte_tokenizer(), **options).report
        assert report["kinds"] == [kind] and report["rows_out"] == report["rows_in"]


@pytest.mark.parametrize(
    "columns",
    [
        {"instruction": "q", "output": "a"},
        {"question": "q", "answer": "a"},
        {"prompt": "q", "chosen": "a", "rejected": "b"},
        {"prompt": "q"},
        {"prompt": [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]},
        {"instruction": "q", "history": [["q", "a"]]},
    ],
)
def test_pack_and_the_other_jobs_agree_on_whether_a_text_has_a_chat_beside_it(columns):
    rows = [{"text": "A text.", **columns}]
    is_chat = hd.dedup(rows).origins["kind"][0] != "prose"
    assert hd.pack(rows, byte_tokenizer()).report["kinds"] == ["chats" if is_chat else "documents"]


@pytest.mark.parametrize("columns", [{"prompt": chat("q", "a")["messages"]}, {"chosen": "Human: q\n\nAssistant: a"}])
def test_a_finished_chat_is_packed_whatever_text_lies_beside_it(columns):
    packed = hd.pack([{"text": "A text.", **columns}], byte_tokenizer())
    assert packed.dataset[0] == hd.pack([chat("q", "a")], byte_tokenizer()).dataset[0]


def test_rows_of_no_kind_are_never_packed_silently(tmp_path, small_shards):
    file = write_rows(tmp_path / "a.jsonl", [chat("q", "a"), {"content": "a"}, *documents(200)])
    with pytest.raises(hd.DataprepError, match="line 2: not a chat.*content.*`text_columns`"):
        hd.pack(file, byte_tokenizer())
    rows = [*documents(3), {"text": " "}, {"text": None}, {"content": "a"}]
    with pytest.raises(hd.DataprepError, match="row 6.*'content'"):
        hd.pack(rows, base())
    assert hd.pack(rows, base(), on_error="skip").report["rows_left_out"] == {"no text": 2, "text in another column": 1}
    with pytest.raises(hd.DataprepError, match="no chat template"):
        hd.pack([chat("q", "a")], base())
    with pytest.raises(hd.DataprepError, match="No input has the column 'txet'"):
        hd.pack(file, base(), text_columns="txet")


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "concatenate"])
def test_the_builder_its_stream_and_the_map_function_pack_documents(tmp_path, strategy):
    hd.register()
    file = str(write_rows(tmp_path / "a.jsonl", documents()))
    options = {"tokenizer": base(), "max_length": 64, "strategy": strategy, "shuffle": False}
    expected = hd.pack(file, **options).dataset.to_list()
    assert load_dataset("hf_dataprep.mistral_pack", data_files=file, split="train", **options).to_list() == expected
    window = None if strategy == "best_fit" else 7
    stream = load_dataset("hf_dataprep.mistral_pack", data_files=file, streaming=True, window=window, **options)
    assert list(stream["train"]) == expected
    mapped = Dataset.from_list(documents()).map(hd.ChatPacker(**options), batched=True, remove_columns="text")
    assert mapped.to_list()[: len(expected)] == expected and len(mapped) == len(expected) + (strategy == "concatenate")


def test_the_loss_of_packs_is_that_of_each_piece_alone():
    packs = hd.pack(documents(10), base(), 48).dataset
    model = tiny_mistral(len(base())).eval()
    with torch.no_grad():
        together = model(**hd.PackedCollator(base(), model=model)(list(packs))).loss
        alone = [
            (model(torch.tensor([ids]), labels=torch.tensor([labels])).loss, len(ids) - 1)
            for _, ids, labels in pieces_of(packs)
            if len(ids) > 1
        ]
    assert abs(together - sum(loss * count for loss, count in alone) / sum(count for _, count in alone)) < 1e-5


def test_the_command_s_folder_trains_in_trainer_and_in_trl(tmp_path, monkeypatch, capsys):
    only_in_full_suite("it imports TRL")
    from trl import SFTConfig, SFTTrainer

    monkeypatch.chdir(tmp_path)
    base().save_pretrained("tokenizer")
    hd.select(documents(200), documents(5, seed=1), 100).save("picked")
    command("pack picked --tokenizer tokenizer --max-length 64 --validation-share 0.05 --out packs")
    assert (
        "(documents)" in capsys.readouterr().out
        and "chat" not in (tmp_path / "packs/README.md").read_text().split("## Provenance")[0]
    )
    packs = load_dataset("packs")
    tokenizer = AutoTokenizer.from_pretrained("tokenizer", trust_remote_code=False)
    settings = {
        "max_steps": 2,
        "per_device_train_batch_size": 2,
        "use_cpu": True,
        "report_to": [],
        "save_strategy": "no",
    }
    data = {"train_dataset": packs["train"], "eval_dataset": packs["validation"]}
    trainers = [
        Trainer(tiny_mistral(len(tokenizer)), TrainingArguments("a", **settings), hd.PackedCollator(tokenizer), **data),
        SFTTrainer(
            tiny_mistral(len(tokenizer)),
            SFTConfig("b", max_length=None, bf16=False, **settings),
            processing_class=tokenizer,
            **data,
        ),
    ]
    losses = [trainer.evaluate()["eval_loss"] for trainer in trainers]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    assert all(trainer.train().training_loss > 0 for trainer in trainers)


def test_a_stored_folder_of_documents_opens():
    folder = FIXTURES / "document-packs-v1"
    packs = load_dataset(str(folder))
    report = json.loads((folder / "report.json").read_text())
    assert sum(len(ids) for split in packs.values() for ids in split["input_ids"]) == report["tokens_out"]
    batch = hd.PackedCollator(byte_tokenizer())(list(packs["validation"]))
    labels = [label for pack in packs["validation"]["labels"] for label in pack if label != -100]
    assert batch["labels"][batch["labels"] != -100].tolist() == labels


def test_the_mixed_corpus_takes_no_more_packs_than_trl_makes():
    rows = read_rows(shared("data/mixed/corpus.jsonl.zst"))
    report = hd.pack(rows, from_hub("openai-community/gpt2"), 1024).report
    assert report["tokens"] == report["tokens_in"] and report["rows_out"] == len(rows)
    # TRL makes 13,239 from these ids, and 13,214 when the documents have no end token.
    assert report["tokens"] == 13_406_993 and report["packs"] <= 13_214


def test_token_columns_are_stored_as_differences(tmp_path):
    packed = hd.pack(documents(), base(), 32)
    [file] = (packed.save(tmp_path / "out") / "data").iterdir()
    row_group = pq.read_metadata(file).row_group(0)
    assert all("DELTA_BINARY_PACKED" in row_group.column(number).encodings for number in range(3))
    assert pq.read_table(file).to_pydict() == packed.dataset[:]
