import json
import random
import textwrap

import numpy as np
import pytest
from datasets import Dataset, DatasetDict

import hf_dataprep as hd
from hf_dataprep.cleaning.phrases import PhraseSet, WordStream
from tests.support.chats import chat
from tests.support.crawls import prose
from tests.support.files import read_rows, shared, write_rows
from tests.support.processes import python

QUESTION = "Which river flows through central Lisbon?"


def sentence(seed, length=20):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("bdfgklmnaeiou", k=6)) for _ in range(length))


def documents(*texts):
    return [{"text": text} for text in texts]


def matches(test, rows, **options):
    """For each row that `clean` removes as overlap, the test set's row."""
    rows = documents(*rows) if isinstance(rows[0], str) else rows
    removed = hd.clean(rows, exclude=test, **options).removed
    return {row["row"]: row["match"] for row in removed if row["reason"] == "benchmark overlap"}


def removed_by_both(test, rows):
    rows = documents(*rows) if isinstance(rows[0], str) else rows
    removed = set(matches(test, rows))
    assert set(hd.dedup(rows, against=test).removed["row"]) == removed
    return removed


def test_phrases_are_found_where_a_plain_search_finds_them():
    rng = np.random.default_rng(0)
    words = rng.integers(1, 2**63, 4, np.uint64)[rng.integers(0, 4, 3000)]
    starts, sizes = rng.integers(0, 2900, 60), rng.choice([3, 5, 8, 24], 60)
    known = {tuple(words[start : start + size]) for start, size in zip(starts, sizes, strict=True)}
    expected = {
        (at, at + size) for size in set(sizes) for at in range(3001 - size) if tuple(words[at : at + size]) in known
    }

    stream = WordStream(words)
    found_starts, found_ends, _ = PhraseSet.of(np.unique(stream.phrases(starts, sizes)), sizes).find(stream)
    assert set(zip(found_starts, found_ends, strict=True)) == expected


# Each turns a text into rows. `filler` gives text that nothing else has.


def whole(text, filler):
    return documents(text)


def windows(text, filler, size=40, step=8):
    words = text.split()
    return documents(*(" ".join(words[at : at + size]) for at in range(0, max(len(words) - size, 0) + step, step)))


def chunks(text, filler):
    return documents(*textwrap.wrap(text, 300))


def in_a_page(text, filler):
    return documents(f"{filler(150)}\n\n{text}\n\n{filler(150)}")


def in_markdown(text, filler):
    first, second, third, rest = text.split(" ", 3)
    marked = f"**{first}** [{second}](https://example.org/a/b) <em>{third}</em> {rest}"
    return documents(f"# {filler(3)}\n\n" + textwrap.indent(textwrap.fill(marked, 30, break_long_words=False), "> "))


def misread(text, filler):
    return documents(text.encode().decode("latin-1"))


def in_entities(text, filler):
    return documents(text.encode("ascii", "xmlcharrefreplace").decode())


def redacted(text, filler):
    return documents(*hd.clean(documents(text), redact=True).dataset["text"])


def as_a_question(text, filler):
    return [chat(text, filler(30), system=filler(80))]


def as_rejected(text, filler):
    return [{"prompt": filler(10), "chosen": filler(30), "rejected": text}]


def in_a_call(text, filler):
    arguments = json.dumps({"query": textwrap.fill(text, 25)})
    call = {
        "role": "assistant",
        "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": arguments}}],
    }
    return [{"messages": [{"role": "user", "content": filler(10)}, call]}]


def in_a_result(text, filler):
    turns = in_a_call(filler(3), filler)[0]["messages"]
    result = {"role": "tool", "content": json.dumps({"page": textwrap.fill(text, 25)})}
    return [{"messages": [*turns, result, {"role": "assistant", "content": filler(10)}]}]


OF_DOCUMENTS = [whole, windows, chunks, in_a_page, in_markdown, misread, in_entities, redacted]
OF_CHATS = [as_a_question, as_rejected, in_a_call, in_a_result]


def accented(rng, length):
    """With an address in the middle, which redacting takes out."""
    words = [word.replace("e", "é") + "ç" for word in sentence(rng.random(), length).split()]
    return " ".join([*words[: length // 2], f"{sentence(rng.random(), 1)}@example.org", *words[length // 2 :]])


def check_none_survives(pairs, lengths, **options):
    rng = random.Random(0)

    def filler(length):
        return sentence(rng.random(), length)

    test, rows, names = [], [], []
    for make_test, make_rows in pairs:
        for length in lengths:
            text = accented(rng, length)
            test += make_test(text, filler)
            copies = make_rows(text, filler)
            innocent = make_rows(accented(rng, length), filler)[:1]
            rows += [*copies, *innocent]
            names += [(make_test.__name__, make_rows.__name__, length)] * len(copies) + [None]
    results = [hd.clean(rows, exclude=test, **options), *([] if options else [hd.dedup(rows, against=test)])]
    for result in results:
        assert {names[row] for row in result.indices} == {None}
        assert set(result.indices) == {row for row, name in enumerate(names) if name is None}


def test_no_test_row_survives_however_its_copy_was_cut_wrapped_or_embedded():
    check_none_survives([(whole, make) for make in OF_DOCUMENTS + OF_CHATS], [6, 25, 200])


def test_no_test_row_survives_however_it_was_cut_or_wrapped_itself():
    pairs = [(one, other) for one in OF_DOCUMENTS + OF_CHATS for other in OF_DOCUMENTS + OF_CHATS]
    # Two chats may look up the same page, and share nothing that is tested.
    check_none_survives([pair for pair in pairs if pair[0] is not in_a_result or pair[1] not in OF_CHATS], [130])


def test_no_test_row_survives_what_clean_does_on_the_way():
    pairs = [(one, other) for one in (whole, misread, redacted) for other in OF_DOCUMENTS]
    check_none_survives(pairs, [6, 200], passage_length=150, redact=True)


@pytest.mark.parametrize("has_small_batches", [False, True])
def test_a_question_is_found_wherever_rows_divide_it(has_small_batches, request, tmp_path):
    if has_small_batches:
        request.getfixturevalue("small_blocks")
    questions = [sentence(f"question {cut}", 9).split() for cut in range(3, 7)]
    texts = []
    for cut, words in enumerate(questions, 3):
        texts += [" ".join([sentence(cut, 600), *words[:cut]]), " ".join([*words[cut:], sentence(-cut - 9, 70)])]
        texts.append(sentence(f"other {cut}", 70))
    found = matches(
        [{"q": " ".join(words)} for words in questions],
        [hd.Source(write_rows(tmp_path / "a.jsonl", documents(*texts)))],
    )
    assert found == {row: row // 3 for row in range(12) if row % 3 < 2}


def test_a_set_that_is_cut_is_removed_by_itself():
    books = documents(*prose(3, sentences=120))
    assert not len(hd.clean(books, exclude=books, passage_length=2000).dataset)
    passages = hd.clean(books, passage_length=2000)
    assert len(passages.dataset) > 6
    assert not len(hd.dedup(passages, against=books).dataset)
    assert not len(hd.dedup(books, against=passages).dataset)


def test_a_document_goes_whole_even_if_an_earlier_job_cut_it(tmp_path):
    first, second, other = prose(3, sentences=40)
    pages = documents(other, f"{first} {QUESTION} {second}")
    folder = hd.clean(pages, passage_length=400).save(tmp_path / "passages")
    for result in (hd.clean(folder, exclude=[{"q": QUESTION}]), hd.dedup(folder, against=documents(QUESTION))):
        assert "".join(result.dataset["text"]) == other
    named = [{"document": "a", "text": first}, {"document": "b", "text": other}, {"document": "a", "text": QUESTION}]
    assert matches([{"q": QUESTION}], named) == {0: 0, 2: 0}


def test_a_large_other_set_is_not_indexed_but_its_passages_are_found(small_blocks, monkeypatch, tmp_path):
    monkeypatch.setattr("hf_dataprep.cleaning.dedup._MOST_BYTES_INDEXED", 1000)
    monkeypatch.setattr("hf_dataprep.cleaning.overlap.index_benchmark", None)
    books = [sentence(seed, 400) for seed in range(12)]
    other = write_rows(tmp_path / "other.jsonl", documents("", *books))
    new = sentence("new", 900)
    pages = documents(f"{new} {books[11]}", new, " ".join(books[3].split()[100:140]), f"{books[5][:300]} {new}")
    assert [(row["row"], row["match"]) for row in hd.dedup(pages, against=other).removed] == [(0, 12), (2, 4)]

    passages = hd.clean(documents(books[0], new), passage_length=500)
    assert "".join(hd.dedup(passages, against=other).dataset["text"]) == new
    assert hd.dedup(documents(books[0], books[1]), against=passages).indices.tolist() == [1]


SHARED = sentence("template", 90)
TEMPLATES = {
    "system prompt": lambda own, more: chat(own, more, system=SHARED),
    "closing thanks": lambda own, more: chat(
        own, more, SHARED, "You are welcome. Is there anything else that you need?"
    ),
    "instruction column": lambda own, more: {"instruction": SHARED, "input": own, "output": more},
    "instruction in the turn": lambda own, more: chat(f"{SHARED}\n\n{own}", more),
    "header": lambda own, more: {"text": f"{SHARED}\n{own} {more}"},
}


@pytest.mark.parametrize("num_tests", [4, 50])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_contaminates_nothing(name, num_tests):
    rows = [TEMPLATES[name](sentence(seed, 12), sentence(f"more {seed}", 12)) for seed in range(num_tests + 200)]
    assert matches(rows[:num_tests], rows[num_tests - 1 :]) == {0: num_tests - 1}


def test_an_instruction_is_a_template_even_beside_single_words():
    rows = [{"instruction": SHARED, "input": sentence(seed, 1), "output": "noun"} for seed in range(300)]
    assert matches(rows[:150], rows[149:]) == {0: 149}
    rows = [chat("What animal is in this picture, please?", sentence(seed, 1)) for seed in range(20)]
    assert matches(rows[:10], rows[9:]) == {0: 9}


def test_a_licence_header_contaminates_nothing_even_if_one_test_file_has_it():
    header = textwrap.indent(textwrap.fill(f"Copyright 2020. {SHARED}"), "# ")
    files = [f"{header}\n{sentence(seed, 30)}" for seed in range(3)]
    assert matches(documents(header, files[0]), files) == {0: 1}


def test_a_row_that_is_only_the_template_does_not_make_it_an_item():
    rows = [f"{SHARED} {sentence(seed)}" for seed in range(20)]
    assert matches(documents(SHARED, *rows[:10]), [SHARED, *rows[10:]]) == {0: 0}


def test_a_long_run_counts_unless_the_data_shows_it_to_be_boilerplate():
    test = documents(f"{sentence(0, 200)} {SHARED}")
    pages = [f"{SHARED} {sentence(seed, 200)}" for seed in range(1, 7)]
    assert matches(test, pages[:2]) == {0: 0, 1: 0}
    assert matches(test, pages) == {}


def test_copies_and_tries_of_a_task_are_no_template():
    assert matches([{"q": sentence(0)}] * 200, [f"{sentence(1)} {sentence(0)}"]) == {0: 0}
    tries = [chat(sentence(task), sentence(f"{task} {number}")) for task in range(10) for number in range(8)]
    assert matches(tries, [chat(sentence(2), sentence("new")), chat(sentence(10), sentence("other"))]) == {0: 16}


@pytest.mark.parametrize("greeting", ["Hi", "Good morning!", "你好"])
def test_a_request_is_found_after_a_greeting(greeting):
    test = [chat(greeting, "Hello. How can I help?", QUESTION, sentence("answer", 30))]
    rows = [chat(QUESTION, sentence(0)), chat(greeting, "Hello. How can I help?", sentence(1), sentence(2))]
    assert matches(test, rows) == {0: 0}


def test_a_short_question_is_found_beside_its_answer_in_a_page_and_in_rejected():
    rows = [
        {"text": f"{QUESTION} The Tagus."},
        {"text": f"{sentence(0, 99)} {QUESTION.upper()} {sentence(1, 99)}"},
        {"prompt": "Ask me something.", "chosen": "No.", "rejected": QUESTION},
        {"text": "Which river flows through central Paris? The Tagus flows through central Lisbon."},
    ]
    assert removed_by_both([{"question": QUESTION, "answer": "The Tagus"}], rows) == {0, 1, 2}


@pytest.mark.parametrize("question", ["Which of these comes next in the series above?", "Which comes next, please?"])
@pytest.mark.parametrize(
    "choice", ["1, 2, 3, 4, 5, 6, 7, 8", "There is not enough information to answer the question", "ประเทศไทย", SHARED]
)
def test_a_choice_counts_only_with_its_question(question, choice):
    pages = [choice, f"{sentence(0)} {choice}", f"{sentence(1)} {question} (B) {choice} {sentence(2)}"]
    layouts = [{"choices": ["no", choice]}, {"choices": {"text": [choice], "label": ["A"]}}, {"A": "no", "B": choice}]
    for layout in layouts:
        assert matches([{"question": question, **layout}], pages) == {2: 0}


def test_a_stock_question_counts_only_with_a_choice():
    stock = "Which of the following statements is true?"
    test = [{"question": stock, "choices": [sentence(seed, 5), "None of the above"]} for seed in range(10)]
    assert matches(test, [f"{stock} {sentence('other')} None of the above", f"{stock} {sentence(3, 5)}"]) == {1: 3}


def test_a_long_answer_is_an_item_but_an_id_or_a_title_is_not():
    row = {"id": "a-b-c-d-e-f-g-h", "title": sentence(0, 9), "question": sentence(1), "answer": sentence(2, 40)}
    assert matches([row], [f"see {text}" for text in row.values()]) == {2: 0, 3: 0}


def test_scripts_without_spaces_are_measured_in_words():
    questions = ["北京是哪一个国家的首都呢", "แม่น้ำสายใดไหลผ่านใจกลางกรุงลิสบอน", "ประเทศไทย"]
    pages = [f"{sentence(seed)} {text} {sentence(seed + 9)}" for seed, text in enumerate(questions)]
    assert matches([{"question": text} for text in questions], pages) == {0: 0, 1: 1}


def test_very_short_items_match_only_whole_rows_or_turns_and_the_user_hears_of_it(caplog):
    rows = [*documents("who wrote hamlet", "I forget who wrote Hamlet"), chat("Who wrote Hamlet?", "Shakespeare did.")]
    assert matches([{"q": "Who wrote Hamlet?"}], rows) == {0: 0, 2: 0}
    assert "cannot be found inside longer rows" in caplog.text


def test_every_split_is_read_unless_one_is_named(tmp_path):
    splits = {name: [{"q": sentence(name)}] for name in ("test", "train")}
    for name, rows in splits.items():
        write_rows(tmp_path / f"{name}.jsonl", rows)
    texts = [sentence("test"), sentence("train")]
    assert matches(tmp_path, texts) == matches([str(tmp_path)], texts) == {0: 0, 1: 1}
    assert matches(DatasetDict({name: Dataset.from_list(rows) for name, rows in splits.items()}), texts) == {0: 0, 1: 1}
    assert matches(hd.Source(tmp_path, split="train"), texts) == {1: 0}


def test_every_split_of_a_hub_dataset_is_read_unless_one_is_named(hub, tmp_path):
    files = {f"{name}.csv": f"question,label\n{sentence(name)},1\n".encode() for name in ("train", "test")}
    hub.add("dataset", "me/benchmark", files)
    code = """
import hf_dataprep as hd
names = ["me/benchmark", "me/benchmark::test"]
print(json.dumps([hd.clean([{"text": "a"}], exclude=name).report["exclude"]["items"] for name in names]))
"""
    assert python(code, tmp_path, environment=hub.environment(tmp_path)) == [2, 1]


@pytest.mark.parametrize("rows", [[{"label": "yes"}], [{"text": ""}], [{"text": "?!"}], [{"id": 1}]])
def test_a_test_set_with_no_text_is_refused(rows):
    with pytest.raises(hd.DataprepError, match="no text"):
        matches(rows, ["a"])


def test_the_gsm8k_questions_in_the_mixed_corpus():
    benchmark = shared("data/benchmarks/gsm8k_test.jsonl.zst")
    rows = read_rows(shared("data/mixed/corpus.jsonl.zst"))
    questions = [" ".join(row["question"].split()) for row in read_rows(benchmark)]
    maths = {number: " ".join(row["text"].split()) for number, row in enumerate(rows) if row["domain"] == "maths"}
    holders = {number for number, text in maths.items() if any(question in text for question in questions)}
    assert len(holders) == 368
    assert matches(benchmark, [row["text"] for row in rows]).keys() == holders


def test_an_agents_chats_share_a_prompt_and_a_catalogue_but_few_tasks():
    rows = read_rows(shared("data/chat/openai/retail_agent.jsonl.zst"))
    assert len(hd.dedup(rows[::2], against=rows[1::2]).dataset) >= 0.9 * len(rows[::2])
