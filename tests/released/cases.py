"""Small seeded calls through the public interface, whose answers under release 0.1.0 are recorded.

Each case runs in a folder that holds the files of `inputs.py`, and returns plain JSON values.
"""

import csv
import hashlib
import json
from functools import cache, partial
from importlib import resources

import hf_dataprep as hd
from tests.released import inputs

CORPUS_FILES = {
    "jsonl": "corpus.jsonl",
    "gzip": "corpus.jsonl.gz",
    "csv": "corpus.csv",
    "parquet": "corpus.parquet",
    "small_files": "small",
}
MISTRAL_CONTROL_TOKENS = """<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS]
    [/AVAILABLE_TOOLS] [TOOL_CALLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CONTENT] <pad>""".split()
PLAIN_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


def digest(value):
    encoded = json.dumps(value, sort_keys=True, default=bytes.hex).encode()
    return hashlib.sha256(encoded).hexdigest()[:16]


def columns(dataset):
    """Each column's type, and its digest. Floats are kept whole, as their last digits may differ between machines."""
    table = dataset.with_format("arrow")[:]
    described = {}
    for field in table.schema:
        values = table[field.name].to_pylist()
        is_float = str(field.type) in ("float", "double")
        # Parquet and Arrow name the items of a list differently.
        kind = str(field.type).replace("element: ", "item: ")
        described[field.name] = {"type": kind, "values": values if is_float else digest(values)}
    return {"rows": table.num_rows, "names": table.column_names, "columns": described}


def rows_and_report(result):
    return {"dataset": columns(result.dataset), "report": result.report}


def vocabulary(tokenizer):
    texts = [row["text"] for row in inputs.corpus()[:20]]
    return {"vocabulary": digest(tokenizer.get_vocab()), "ids": digest(tokenizer(texts)["input_ids"])}


def train_mana():
    return hd.train_tokenizer("corpus.jsonl", 360).tokenizer


def train_with_mistral_tokens():
    tokenizer = hd.train_tokenizer("corpus.jsonl", 360, special_tokens=MISTRAL_CONTROL_TOKENS).tokenizer
    tokenizer.pad_token = "<pad>"
    return tokenizer


# These two are shared between cases, so no case may change them.
mana = cache(train_mana)
with_mistral_tokens = cache(train_with_mistral_tokens)


def sentencepiece_file():
    return str(resources.files("mistral_common") / "data" / "mistral_instruct_tokenizer_240323.model.v3")


def select(raw="corpus.jsonl", target="law.jsonl", **options):
    result = hd.select(raw, target, **options)
    return {"picks": [int(index) for index in result.indices], **rows_and_report(result)}


def select_with_reference_preset():
    return select(count=12, seed=5, config=hd.DSIRConfig.reference())


def select_with_model():
    return select(target=None, count=10, model=hd.fit_dsir("law.jsonl").model)


def fit_dsir(*sources, **options):
    result = hd.fit_dsir(*sources, **options)
    scores = result.model.score([row["text"] for row in inputs.corpus()[:10]])
    return {"scores": scores.tolist(), "report": result.report}


def train_tokenizer(data="corpus.jsonl", **options):
    result = hd.train_tokenizer(data, 380, **options)
    return {**vocabulary(result.tokenizer), "report": result.report}


def train_from_count_table():
    hd.train_tokenizer("corpus.jsonl", 300, pattern="gpt4").save_counts("counts.csv", overwrite=True)
    _rewrite_as_version_1("counts.csv")  # the report has the table's digest, so its chunks and counts are compared too
    return train_tokenizer("counts.csv")


def _rewrite_as_version_1(count_table):
    with open(count_table, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    if header[0] == "text_chunk":  # the release wrote it
        return
    with open(count_table, "w", encoding="utf-8", newline="") as file:
        file.write("text_chunk,count\n")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows((json.loads(chunk), int(count)) for chunk, count in rows)


def tokenize(data="corpus.jsonl", **options):
    return rows_and_report(hd.tokenize(data, mana(), **options))


def extend_vocab(**options):
    result = hd.extend_vocab(mana(), **options)
    return {**vocabulary(result.tokenizer), "report": result.report}


def pack(chats="chats.jsonl", tokenizer=mana, max_length=256, **options):
    return rows_and_report(hd.pack(chats, tokenizer(), max_length, **options))


def with_plain_template():
    tokenizer = train_mana()
    tokenizer.chat_template = PLAIN_TEMPLATE
    return tokenizer


def with_media_tokens():
    tokenizer = train_with_mistral_tokens()
    hd.add_media_tokens(tokenizer)
    return tokenizer


def mapped(rows, function, **options):
    from datasets import Dataset

    return columns(Dataset.from_list(rows).map(function, batched=True, batch_size=25, **options))


def map_dsir_scorer():
    return mapped(inputs.corpus()[:30], hd.DSIRScorer(hd.fit_dsir("law.jsonl", "corpus.jsonl").model))


def map_text_encoder():
    return mapped(inputs.corpus(), hd.TextEncoder(mana(), append_eos=True))


def map_chat_encoder():
    return mapped(inputs.chats(), hd.ChatEncoder(mana(), max_length=60))


def map_chat_packer():
    packer = hd.ChatPacker(mana(), 256)
    return mapped(inputs.chats(), packer, with_indices=True, remove_columns=["messages", "topic"])


def map_meaning_expander():
    expander = hd.MeaningExpander(hd.MeaningMap(2000, 32, 6, 3), ground_truth=True)
    return mapped([{"meaning": meaning} for meaning in range(0, 2000, 37)], expander)


def built(builder):
    builder.download_and_prepare()
    return {str(split): columns(dataset) for split, dataset in builder.as_dataset().items()}


def pack_builder():
    return built(hd.MistralPackBuilder(tokenizer=with_mistral_tokens(), data_files="chats.jsonl", max_length=256))


def meaning_builder():
    return built(hd.MeaningBuilder(start=100, end=3000, size=200, vocab_size=32, validation_share=0.2))


def generate_meaning(**options):
    result = hd.generate_meaning(100, 5000, 300, vocab_size=32, **options)
    validation = None if result.validation is None else columns(result.validation)
    return {"validation": validation, **rows_and_report(result)}


CASES = {
    **{f"select_{name}": partial(select, file, count=20, seed=1) for name, file in CORPUS_FILES.items()},
    "select_top": partial(select, fraction=0.1, method="top"),
    "select_reference": select_with_reference_preset,
    "select_separate_targets": partial(select, target=["law.jsonl", "food.jsonl"], count=30, separate_targets=True),
    "select_max_words": partial(select, max_words=1500),
    "select_max_raw_words": partial(select, count=15, max_raw_words=4000, seed=2),
    "select_bad_rows": partial(select, "damaged.jsonl", count=25, on_error="skip"),
    "select_model": select_with_model,
    "fit_dsir_pooled": partial(fit_dsir, ["law.jsonl", "food.jsonl"], "corpus.parquet"),
    "fit_dsir_max_raw_words": partial(fit_dsir, "law.jsonl", "small", max_raw_words=4000, seed=3),
    **{f"train_tokenizer_{name}": partial(train_tokenizer, file) for name, file in CORPUS_FILES.items()},
    "train_tokenizer_stop_list": partial(train_tokenizer, stop_list_size=8, freq_cutoff=2, max_token_length=6),
    "train_tokenizer_classic": partial(train_tokenizer, max_batch_size=1, pattern="gpt2", held_out="law.jsonl"),
    "train_tokenizer_held_out_share": partial(train_tokenizer, "small", held_out=0.2),
    "train_tokenizer_count_table": train_from_count_table,
    "train_tokenizer_bad_rows": partial(train_tokenizer, "damaged.jsonl", on_error="skip"),
    **{f"tokenize_{name}": partial(tokenize, file) for name, file in CORPUS_FILES.items()},
    "tokenize_eos": partial(tokenize, append_eos=True, keep_columns=["id"]),
    "tokenize_bad_rows": partial(tokenize, "damaged.jsonl", on_error="skip"),
    "extend_vocab_words": partial(extend_vocab, words="words.tsv", leading_space=True),
    "extend_vocab_word_dict": partial(extend_vocab, words={"tribunal": 3, "tribute": 2}, start_id=400),
    "extend_vocab_corpus": partial(extend_vocab, corpus="law.jsonl", new_tokens=20, control="food.jsonl"),
    "pack_best_fit": partial(pack, seed=3),
    "pack_parquet": partial(pack, "chats.parquet", skip_packs=2),
    "pack_in_order": partial(pack, max_length=80, strategy="in_order"),
    "pack_mix": partial(pack, None, mix="mix.yaml", seed=1),
    "pack_group_by_column": partial(pack, group_by="topic"),
    "pack_group_by_file": partial(pack, ["chats.jsonl", "scarce.jsonl"], group_by="source"),
    "pack_window": partial(pack, window=16),
    "pack_truncate": partial(pack, max_length=60, overflow="truncate"),
    "pack_bad_rows": partial(pack, "damaged-chats.jsonl", on_error="skip"),
    "pack_mistral_v7": partial(pack, "forms.jsonl", with_mistral_tokens, 1024),
    "pack_mistral_v3": partial(pack, "forms.jsonl", sentencepiece_file, 1024),
    "pack_plain_template": partial(pack, tokenizer=with_plain_template, system_message="Be kind."),
    "pack_pictures": partial(pack, "pictures.jsonl", with_media_tokens, image_size=8, image_token_length=2),
    "map_dsir_scorer": map_dsir_scorer,
    "map_text_encoder": map_text_encoder,
    "map_chat_encoder": map_chat_encoder,
    "map_chat_packer": map_chat_packer,
    "map_meaning_expander": map_meaning_expander,
    "pack_builder": pack_builder,
    "meaning_builder": meaning_builder,
    "generate_meaning": partial(generate_meaning, seed=7, min_seq_len=4),
    "generate_meaning_disjoint": partial(generate_meaning, ground_truth=True, validation_share=0.2),
    "generate_meaning_overlapping": partial(generate_meaning, max_subitem=4, validation_share=0.3, disjoint=False),
}


def answer(name):
    return json.loads(json.dumps(CASES[name]()))
