import json
import os
from collections import Counter

import numpy as np
import pytest
from datasets import Dataset, load_dataset
from datasets.fingerprint import Hasher

import hf_dataprep as hd
from hf_dataprep.chat.mistral.versions import CONTROL_TOKENS
from tests.support.chats import byte_tokenizer, chat, encode, random_chats
from tests.support.example_jobs import drop_copies
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import assert_clean_error, cli

ROWS = [row | {"topic": "ab"[i % 2]} for i, row in enumerate(random_chats(120))]


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


def sources(packs):
    return [row for pack in packs for row in pack["source_rows"]]


@pytest.mark.parametrize("options", [{}, {"strategy": "in_order"}, {"group_by": "topic"}, {"window": 25}])
def test_every_chat_is_in_one_pack_and_can_be_traced(tokenizer, options, small_blocks, monkeypatch):
    monkeypatch.setattr("hf_dataprep.packing.tables._TABLE_BYTES", 9000)
    packed, alone = hd.pack(ROWS, tokenizer, 256, workers=3, **options), encode(ROWS, tokenizer)
    packs = packed.dataset.to_list()
    assert sorted(sources(packs)) == list(range(120))
    for pack in packs:
        chats = [alone[row] for row in pack["source_rows"]]
        assert len(pack["input_ids"]) <= 256
        assert pack["seq_lengths"] == [len(one["input_ids"]) for one in chats]
        assert pack["position_ids"] == [place for length in pack["seq_lengths"] for place in range(length)]
        for name in ("input_ids", "labels"):
            assert pack[name] == [token for one in chats for token in one[name]]
        if "group_by" in options:
            assert {ROWS[row]["topic"] for row in pack["source_rows"]} == {pack["topic"]}
        if "window" in options:
            assert len({row // 25 for row in pack["source_rows"]}) == 1
    assert (sources(packs) == list(range(120))) == ("strategy" in options)
    assert packs == hd.pack(Dataset.from_list(ROWS), tokenizer, 256, workers=1, **options).dataset.to_list()
    labels = np.concatenate([pack["labels"] for pack in packs])
    assert (packed.report["fill"], packed.report["learned_share"]) == (
        len(labels) / 256 / len(packs),
        (labels >= 0).mean(),
    )


def test_shuffling_is_seeded_and_skipping_resumes(tokenizer):
    first, other = (hd.pack(ROWS, tokenizer, 256, seed=seed).dataset["source_rows"][:] for seed in (0, 1))
    assert first != other and sorted(first) == sorted(other)
    resumed = hd.pack(ROWS, tokenizer, 256, skip_packs=4)
    assert resumed.dataset["source_rows"][:] == first[4:]
    assert resumed.report["rows_left_out"] == {"in skipped packs": sum(map(len, first[:4]))}


def test_chats_that_are_too_long(tokenizer):
    rows = [chat("p" * 12, "a" * 8), chat("q", "a")]
    report = hd.pack(rows, tokenizer, 8).report
    assert (report["rows_in"], report["rows_out"], report["rows_left_out"]) == (2, 1, {"too long": 1})
    assert hd.pack(rows[:1], tokenizer, 8, overflow="truncate").report["rows_left_out"] == {"too long": 1}
    with pytest.raises(hd.DataprepError, match="row 1: too long. It has 24 tokens"):
        hd.pack(rows, tokenizer, 8, overflow="raise", on_error="skip")
    for room, expected in [
        (16, "<s>[INST]S\n\nq[/INST]one</s>"),
        (17, "<s>[INST]q[/INST]one</s>[INST]S\n\nr[/INST]two</s>"),
    ]:
        cut = hd.pack(
            [chat("q", "one", "r", "two", "s", "three", system="S")],
            tokenizer,
            room + 1,
            overflow="truncate",
            template="v3",
        )
        assert tokenizer.decode(cut.dataset[0]["input_ids"]) == expected
        assert cut.report["rows_changed"] == {"truncated": 1}


def test_two_malformed_rows_at_the_start(tokenizer, tmp_path):
    path = write_rows(tmp_path / "chats.jsonl", [{"messages": 5}, {"other": 1}, *ROWS[:3]])
    with pytest.raises(hd.DataprepError, match="chats.jsonl, line 1: bad message"):
        hd.pack(path, tokenizer)
    packed = hd.pack(path, tokenizer, on_error="skip")
    assert sources(packed.dataset) == [2, 3, 4]
    assert packed.report["rows_left_out"] == {"bad message": 1, "not a chat": 1}


def test_mix(tokenizer, tmp_path, small_blocks):
    for name, rows in [("a", ROWS[:100]), ("b", ROWS[100:110]), ("c", ROWS[110:])]:
        write_rows(tmp_path / f"{name}.jsonl", rows)
    entries = {"a": {"ratio": 0.29}, "b": {"ratio": 2.5}, "c": {"ratio": 3, "num": 4}, "absent": {"num": 0}}
    (mix := tmp_path / "mix.yaml").write_text(
        json.dumps({"dataset": {name: {"data_paths": [f"{name}.jsonl"], **entry} for name, entry in entries.items()}})
    )
    packed = hd.pack(None, tokenizer, 256, mix=mix, group_by="source")
    assert Counter(pack["source"] for pack in packed.dataset for _ in pack["source_rows"]) == {
        "a.jsonl": 29,
        "b.jsonl": 25,
        "c.jsonl": 4,
    }
    assert {Counter(sources(packed.dataset))[row] for row in range(100, 110)} == {2, 3}
    assert (packed.report["rows_out"], packed.report["rows_left_out"]) == (43, {"not drawn by the mix": 77})
    for content, message in [
        ("dataset:\n  a: {data_paths: [gone.jsonl]}", "gone.jsonl: no such file"),
        ("dataset:\n  a: {data_paths: [a.jsonl], ration: 2}", "entry 'a'.*mean 'ratio'"),
        ("dataset:\n  a: {data_paths: a.jsonl}\n  a: {}", "line 3.*repeated"),
        ("data: 1", "needs the key"),
    ]:
        mix.write_text(content)
        with pytest.raises(hd.DataprepError, match=message):
            hd.pack(None, tokenizer, mix=mix)


def test_map_functions(tokenizer):
    dataset = Dataset.from_list([*ROWS, chat("no answer", topic="a")])
    encoder, packer = hd.ChatEncoder(tokenizer), hd.ChatPacker(tokenizer, max_length=256, on_error="skip")
    fingerprints = Hasher.hash(encoder), Hasher.hash(packer)
    encoded = dataset.map(encoder, batched=True, batch_size=20, num_proc=2)
    assert encoded["skip_reason"][:] == [None] * 120 + ["no answer"]
    expected = hd.pack(ROWS, tokenizer, 256, shuffle=False).dataset.to_list()
    for data in (dataset, encoded, dataset.to_iterable_dataset()):
        assert list(data.map(packer, batched=True, remove_columns=data.column_names)) == expected
    assert sorted(sources(dataset.map(packer, batched=True, batch_size=50, with_indices=True))) == list(range(120))
    assert fingerprints == (Hasher.hash(encoder), Hasher.hash(packer))
    for data, size, message in [
        (dataset, 256, "Row 120 .*no answer"),
        (encoded, 256, "no answer"),
        (dataset, 30, "too long"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            data.map(hd.ChatPacker(tokenizer, max_length=size), batched=True)


def test_builder(tokenizer, tmp_path, caplog, monkeypatch):
    hd.register()
    path = write_rows(tmp_path / "chats.jsonl", [*ROWS, chat("q", "a" * 300)])
    tokenizer.save_pretrained(tmp_path / "tokenizer")

    def load(**options):
        options = {"tokenizer": str(tmp_path / "tokenizer"), "max_length": 256, "split": "train"} | options
        return load_dataset("hf_dataprep.mistral_pack", data_files=str(path), **options)

    first = load(num_proc=2)
    assert first.to_list() == hd.pack(path, tokenizer, 256).dataset.to_list()
    assert "1 of 121 rows (too long: 1)" in caplog.text
    assert load().cache_files == first.cache_files != load(seed=1).cache_files
    assert len(load(split="train[:2]")) == 2
    assert sorted(sources(load(streaming=True, window=30))) == list(range(120))
    assert (
        list(load(streaming=True, window=7, strategy="in_order", skip_packs=3))
        == load(strategy="in_order").to_list()[3:]
    )
    byte_tokenizer(media=True).save_pretrained(tmp_path / "tokenizer")
    second = load()
    assert second.cache_files != first.cache_files
    times = path.stat()
    path.write_text(path.read_text().replace("court", "COURT"))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert load()["input_ids"][:] != second["input_ids"][:]
    with pytest.raises(hd.DataprepError, match="line 121: too long"):
        load(overflow="raise")


def test_the_command_shows_and_writes(tokenizer, tmp_path):
    write_rows(tmp_path / "chats.jsonl", [chat("Hi \x1b[2J", "Hello"), *ROWS])
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    words = ["pack", "chats.jsonl", "--tokenizer", "tokenizer", "--max-length", 256]
    result = cli(*words, "--show", 2, "--out", "out", cwd=tmp_path)
    assert "<s>[INST]Hi \\x1b[2J[/INST]⟦Hello</s>⟧" in result.stdout
    assert result.stdout.count("--- chats.jsonl, row ") == 2 and "121 rows in, 121 out" in result.stdout
    assert {"README.md", "lengths.png", "report.json"} < set(folder_bytes(tmp_path / "out"))
    assert (
        load_dataset(str(tmp_path / "out"), split="train").to_list()
        == hd.pack(tmp_path / "chats.jsonl", tokenizer, 256).dataset.to_list()
    )
    assert_clean_error(cli(*words, cwd=tmp_path), "--out")


def test_a_huge_last_exchange_is_cut_without_being_encoded():
    packed = hd.pack([chat("a", "b", "c" * 2_000_000, "d")], byte_tokenizer(), overflow="truncate")
    assert packed.dataset["input_ids"][:] == hd.pack([chat("a", "b")], byte_tokenizer()).dataset["input_ids"][:]
    assert packed.report["rows_changed"] == {"truncated": 1}


def test_chat_packer_skips_and_shuffles_only_when_told_to(tokenizer):
    batch = {"messages": [row["messages"] for row in [*ROWS, chat("q", "a" * 300)]]}
    with pytest.raises(hd.DataprepError, match="Row 120 .*too long"):
        hd.ChatPacker(tokenizer, 256)(batch)
    plain = hd.ChatPacker(tokenizer, 256, overflow="skip")(batch)["source_rows"]
    shuffled = hd.ChatPacker(tokenizer, 256, overflow="skip", shuffle=True)(batch)["source_rows"]
    assert plain == sorted(shuffled) != shuffled


def test_small_files_that_share_a_batch_keep_their_own_names_and_rows(tokenizer, tmp_path):
    paths = [write_rows(tmp_path / f"{number}.jsonl", ROWS[3 * number : 3 * number + 3]) for number in range(4)]
    packs = hd.pack(paths, tokenizer, group_by="source").dataset
    assert {pack["source"]: pack["source_rows"] for pack in packs} == {
        f"{number}.jsonl": [3 * number, 3 * number + 1, 3 * number + 2] for number in range(4)
    }


def test_results_stand_for_their_rows_and_their_tokenizer():
    trained = hd.train_tokenizer({"a": 1}, 256 + len(CONTROL_TOKENS), special_tokens=list(CONTROL_TOKENS))
    kept = drop_copies([row | {"text": str(number % 10)} for number, row in enumerate(ROWS)])
    expected = hd.pack(ROWS[:10], trained.tokenizer, 256).dataset.to_list()
    assert hd.pack(kept, trained, 256).dataset.to_list() == expected
