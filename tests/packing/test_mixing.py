"""Mixes by tokens, the validation split, and what the builder's and `.map`'s caches follow."""

import shutil
from collections import Counter

import pytest
from datasets import Dataset, load_dataset
from datasets.fingerprint import Hasher
from PIL import Image

import hf_dataprep as hd
from hf_dataprep.packing import pools
from hf_dataprep.packing.codec import RowCodec
from tests.packing.test_documents import base, documents, pieces_of
from tests.support.chats import byte_tokenizer, chat, random_chats
from tests.support.files import FIXTURES, folder_bytes, write_rows
from tests.support.web import serving


@pytest.fixture
def folder(tmp_path):
    """Rows 0 to 999 are large.jsonl's, and the rest are small.jsonl's."""
    write_rows(tmp_path / "large.jsonl", documents(1000))
    write_rows(tmp_path / "small.jsonl", [{"body": f"other {row['text']}"} for row in documents(100, seed=1)])
    write_rows(tmp_path / "chats.jsonl", random_chats(300))
    return tmp_path


def mix(folder, tokens=None, large="0.8", small="20%"):
    entries = f"large: {{data_paths: [large.jsonl], share: {large}}}, "
    entries += f"small: {{data_paths: [small.jsonl], share: {small}, text_column: body}}"
    (folder / "mix.yaml").write_text(f"tokens: {tokens or ''}\ndataset: {{{entries}}}")
    return folder / "mix.yaml"


def tokens_by_file(packs):
    counts = Counter()
    for row, ids, _ in pieces_of(packs):
        counts["large" if row < 1000 else "small"] += len(ids)
    return counts


@pytest.mark.parametrize(
    ("written", "budget"), [("20k", 20_000), ("0.5 million", 500_000), ("30_000", 30_000), ("5e4", 50_000)]
)
def test_shares_and_the_budget_are_met(folder, written, budget):
    packed = hd.pack(None, base(), 128, mix=mix(folder, written))
    counts = tokens_by_file(packed.dataset)
    assert counts["large"] == pytest.approx(0.8 * budget, rel=0.002) and counts.total() == pytest.approx(
        budget, rel=0.002
    )
    sizes = [hd.pack(folder / "large.jsonl", base()), hd.pack(folder / "small.jsonl", base(), text_columns="body")]
    for source, whole in zip(packed.report["sources"], sizes, strict=True):
        assert source["tokens"] == counts[source["name"]]
        assert source["epochs"] == pytest.approx(source["tokens"] / whole.report["tokens"])
    report = packed.report
    assert report["tokens_in"] + report["tokens_repeated"] == counts.total() + sum(report["tokens_left_out"].values())
    assert "epochs" in str(packed) and "Warning" not in str(packed)


def test_without_a_budget_it_is_the_largest_mix_that_repeats_nothing(folder):
    report = hd.pack(None, base(), 128, mix=mix(folder)).report
    large, small = report["sources"]
    assert (report["tokens_repeated"], small["epochs"]) == (0, 1) and large["share"] == pytest.approx(0.8, abs=0.002)


def test_documents_and_chats_in_one_mix_give_the_same_files_whatever_the_workers(folder, small_shards):
    file = shutil.copyfile(FIXTURES / "mix-by-tokens-v1.yaml", folder / "mix.yaml")
    engines = [{"workers": 1}, {"workers": 2, "engine": hd.Engine(work_dir=folder / "work")}]
    results = [hd.pack(None, byte_tokenizer(), 256, mix=file, validation_share=0.05, **engine) for engine in engines]
    first, second = (folder_bytes(result.save(folder / f"out{n}")) for n, result in enumerate(results))
    assert (
        first == second
        and b"tokens of chats and documents in" in first["README.md"]
        and b"| Epochs |" in first["README.md"]
    )
    assert [round(source["share"], 2) for source in results[0].report["sources"]] == [0.7, 0.3]
    for row, ids, labels in pieces_of(results[0].dataset):
        assert (labels[1:] == ids[1:]) == (row < 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "dataset: {a: {data_paths: [large.jsonl], share: 0.5}, b: {data_paths: [chats.jsonl]}}",
            "'b': it has no share",
        ),
        ("dataset: {a: {data_paths: [large.jsonl], share: 0.5}}", "add up to 0.5"),
        ("dataset: {a: {data_paths: [large.jsonl], share: 80}}", "share must be"),
        ("dataset: {a: {data_paths: [large.jsonl], share: 1, ratio: 2}}", "either a share"),
        ("tokens: 1,5M\ndataset: {a: {data_paths: [large.jsonl], share: 1}}", "tokens must be a count"),
        ("Token: 5M\ndataset: {a: {data_paths: [large.jsonl], share: 1}}", "Did you mean 'tokens'"),
        ("tokens: 9T\ndataset: {a: {data_paths: [large.jsonl], share: 1}}", "would repeat 'a'"),
        ("dataset: {a: {data_paths: [small.jsonl], share: 1, kind: documents}}", "has text in 'body'"),
        ("dataset: {a: {data_paths: [blank.jsonl], share: 1}}", "'a' has no row"),
        ("budget: 10k\ndataset: {a: {data_paths: [large.jsonl], share: 1}}", "unknown key 'budget'.*'tokens'"),
        ("seed: 1\ndataset: {a: {data_paths: [large.jsonl]}}", "unknown key 'seed'"),
        ("tokens: 10k\ndataset: {a: {data_paths: [large.jsonl]}}", "Give each entry a share"),
    ],
)
def test_a_faulty_mix_is_refused(folder, text, message):
    (folder / "mix.yaml").write_text(text)
    write_rows(folder / "blank.jsonl", [{"text": " "}])
    with pytest.raises(hd.DataprepError, match=message):
        hd.pack(None, base(), mix=folder / "mix.yaml")


def rows_in(packs):
    return {row for rows in packs["source_rows"] for row in rows}


@pytest.mark.parametrize("kind", ["documents", "chats"])
def test_validation_shares_no_row_and_no_text_with_training(kind):
    rows = 3 * (documents(200) if kind == "documents" else random_chats(200))
    packed = hd.pack(rows, byte_tokenizer(), 128 if kind == "documents" else 512, validation_share=0.1)
    train, validation = ({repr(rows[row]) for row in rows_in(split)} for split in (packed.dataset, packed.validation))
    assert train.isdisjoint(validation) and len(rows_in(packed.dataset) | rows_in(packed.validation)) == len(rows)
    assert packed.report["validation"]["tokens"] / packed.report["tokens_in"] == pytest.approx(0.1, abs=0.005)
    other_seed = hd.pack(rows, byte_tokenizer(), 512, validation_share=0.1, seed=1)
    assert rows_in(other_seed.validation) != rows_in(packed.validation)
    assert hd.pack(rows, byte_tokenizer()).validation is None
    with pytest.raises(hd.DataprepError, match="two different rows"):
        hd.pack(rows[:1] * 5, byte_tokenizer(), validation_share=0.1)


def test_a_mix_that_repeats_never_repeats_a_validation_row(folder):
    (by_rows := folder / "rows.yaml").write_text("dataset: {a: {data_paths: [large.jsonl], ratio: 2.5}}")
    for file in (by_rows, mix(folder, "300k")):
        packed = hd.pack(None, base(), 128, mix=file, validation_share=0.05)
        assert rows_in(packed.dataset).isdisjoint(rows_in(packed.validation)) and packed.report["tokens_repeated"] > 0
        assert all(source["validation_tokens"] > 0 for source in packed.report["sources"])


@pytest.fixture
def encoded(monkeypatch):
    """The number of rows in each call of the encoder."""
    counts = []
    encode = RowCodec.encode_gradually

    def counting(codec, given, *rest):
        counts.append(len(given.rows))
        return encode(codec, given, *rest)

    monkeypatch.setattr(RowCodec, "encode_gradually", counting)
    return counts


def test_replay_encodes_about_what_it_draws_from_all_over_its_source(tmp_path, encoded):
    data, replay = documents(50, seed=1), documents(20_000)
    file = write_rows(tmp_path / "replay.jsonl", [*replay, "unreadable"])
    packed = hd.pack(data, byte_tokenizer(), 512, replay=file, replay_share=0.8, on_error="skip")
    assert sum(encoded) < 700
    drawn = [row - 50 for row in rows_in(packed.dataset) if row >= 50]
    assert all(25 < count < 80 for count in Counter(row // 5000 for row in drawn).values())

    report = packed.report
    ours, theirs = report["sources"]
    assert (ours["epochs"], ours["epochs_are_estimated"], theirs["epochs_are_estimated"]) == (1, False, True)
    assert theirs["share"] == pytest.approx(0.8, abs=0.002)
    assert theirs["epochs"] == pytest.approx(theirs["tokens"] / sum(len(row["text"]) + 2 for row in replay), rel=0.02)
    assert report["rows_left_out"] == {"not a JSON object": 1, "not drawn by the mix": 20_000 - len(drawn)}
    assert "about 0.0" in str(packed) and "| about 0.0" in (packed.save(tmp_path / "out") / "README.md").read_text()
    with pytest.raises(hd.DataprepError, match="line 20001"):
        hd.pack(data, byte_tokenizer(), 512, replay=file)


@pytest.mark.parametrize("budget", ["10k", None])
def test_a_pool_depends_on_the_seed_alone(folder, budget, encoded, request):
    write_rows(folder / "large.jsonl", documents(3000))
    options = {"mix": mix(folder, budget, 0.5, 0.5), "validation_share": 0.1}
    first = hd.pack(None, byte_tokenizer(), 256, **options, workers=1)
    assert sum(encoded) < 700 and not first.report["tokens_repeated"]
    assert rows_in(first.dataset).isdisjoint(rows_in(first.validation))
    assert rows_in(hd.pack(None, byte_tokenizer(), 256, **options, seed=1).dataset) != rows_in(first.dataset)
    request.getfixturevalue("small_blocks")
    second = hd.pack(None, byte_tokenizer(), 256, **options, workers=2, engine=hd.Engine(work_dir=folder / "work"))
    assert (first.dataset[:], first.validation[:]) == (second.dataset[:], second.validation[:])


@pytest.mark.parametrize("options", [{}, {"validation_share": 0.1}])
def test_a_pool_that_is_too_small_grows(monkeypatch, options):
    monkeypatch.setattr(pools, "_MARGIN", 0.1)
    report = hd.pack(
        documents(400), byte_tokenizer(), replay=documents(5000, seed=1), replay_share=0.5, **options
    ).report
    assert report["sources"][1]["share"] == pytest.approx(0.5, abs=0.002)
    assert report["sources"][1]["epochs_are_estimated"] and not report["tokens_repeated"]


def test_a_pool_gives_validation_from_one_of_a_few_large_groups():
    data = [row | {"site": f"ours {number}"} for number, row in enumerate(documents(200, seed=1))]
    replay = [row | {"site": f"theirs {number % 2}"} for number, row in enumerate(documents(5000))]
    packed = hd.pack(data, byte_tokenizer(), replay=replay, replay_share=0.5, validation_share=0.1, split_by="site")
    train, held = (
        {(data + replay)[row]["site"] for row in rows_in(one)} for one in (packed.dataset, packed.validation)
    )
    ours, theirs = packed.report["sources"]
    assert train.isdisjoint(held) and theirs["epochs_are_estimated"] and not packed.report["tokens_repeated"]
    assert theirs["validation_tokens"] == pytest.approx(ours["validation_tokens"], rel=0.05)


def test_a_few_books_among_short_rows_give_their_part_of_the_tokens():
    books = [{"text": " ".join(row["text"] for row in documents(1000, seed=seed))} for seed in range(3)]
    packed = hd.pack(documents(100), byte_tokenizer(), 128, replay=books + documents(3000), replay_share=0.5)
    from_books = sum(len(ids) for row, ids, _ in pieces_of(packed.dataset) if 100 <= row < 103)
    assert from_books / packed.report["sources"][1]["tokens"] == pytest.approx(0.5, abs=0.15)


def build(**options):
    hd.register()
    return load_dataset("hf_dataprep.mistral_pack", **options)


def test_the_builder_gives_both_splits(folder):
    options = {"tokenizer": base(), "max_length": 128, "validation_share": 0.05}
    built = build(data_files=str(folder / "large.jsonl"), **options)
    packed = hd.pack(folder / "large.jsonl", **options)
    assert (built["train"].to_list(), built["validation"].to_list()) == (
        packed.dataset.to_list(),
        packed.validation.to_list(),
    )


@pytest.mark.parametrize("has_validator", [True, False])
def test_the_builder_follows_a_file_on_a_server(has_validator):
    with serving(file := {}) as url:
        for count in (3, 9):
            file.update(content=b'{"text": "a b"}\n' * count, headers={"ETag": f'"{count}"'} if has_validator else {})
            assert len(rows_in(build(data_files=url, tokenizer=base())["train"])) == count


def test_no_cache_outlives_a_picture(tmp_path):
    tokenizer = byte_tokenizer(media=True)
    file = str(write_rows(tmp_path / "chats.jsonl", [chat("<image>", "a dot", image="dot.png")]))
    rows = load_dataset("json", data_files=file, split="train")
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "dot.png")
        picture = [(tmp_path / "dot.png").read_bytes()]
        assert build(data_files=file, tokenizer=tokenizer)["train"][0]["images"] == picture
        assert rows.map(hd.ChatEncoder(tokenizer, media_root=tmp_path), batched=True)[0]["encoded_images"] == picture
        packer = hd.ChatPacker(tokenizer, media_root=tmp_path)
        assert rows.map(packer, batched=True, remove_columns=rows.column_names)[0]["images"] == picture


def test_text_alone_is_still_cached(folder):
    options = {"data_files": str(folder / "chats.jsonl"), "tokenizer": byte_tokenizer(media=True)}
    assert build(**options)["train"].cache_files == build(**options)["train"].cache_files
    for tokenizer in (byte_tokenizer(), base()):
        packer = hd.ChatPacker(tokenizer)
        before = Hasher.hash(packer)
        Dataset.from_list(documents(3)).map(packer, batched=True, remove_columns="text")
        assert Hasher.hash(packer) == before
