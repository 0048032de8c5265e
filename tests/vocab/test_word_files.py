"""Reading word lists. tests/io/test_saved_files.py has the forms that they share with other tables."""

import pandas as pd
import pytest

import hf_dataprep as hd
from hf_dataprep.vocab.word_lists import read_words
from tests.support.bases import encoding


def entries(words):
    return [(entry.word, entry.frequency) for entry in read_words(words).entries]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "words.txt"


@pytest.mark.parametrize(
    "content",
    [
        "cat\t3\n dog\t20\nشیراز\t1\n".encode(),
        "\ufeffcat\t3\r\n dog\t20\r\n\r\nشیراز\r\n".encode(),
        "word\tfrequency\ncat\t3\n dog\t20\nشیراز\t1".encode("utf-16"),
        "cat,3\n dog, 20\nشیراز,1\n".encode(),
        '"Term","Count"\n"cat","3"\n" dog",20.0\nشیراز,\n'.encode(),
        "cat;3\n dog;20\nشیراز\n".encode(),
        "word count\ncat 3\n dog   20 \nشیراز 1\n".encode(),
        '"count"\t"note"\t"word"\n"3"\t""\t"cat"\n"20"\t"a"\t" dog"\n"1"\t""\t"شیراز"\n'.encode(),
    ],
)
def test_word_files_give_the_same_words(content, path):
    path.write_bytes(content)
    assert entries(path) == [("cat", 3), (" dog", 20), ("شیراز", 1)]


@pytest.mark.parametrize("header", ["", "word\n"])
def test_a_file_without_frequencies(header, path):
    path.write_text(header + "cat\n dog\nRoute 66\nNew York\n")
    assert entries(path) == [("cat", 1), (" dog", 1), ("Route 66", 1), ("New York", 1)]


def test_quote_marks_in_a_list_with_tabs_are_words(path):
    path.write_text('"\t5\n"said"\t4\n5"\t3\n",\t2\n')
    assert entries(path) == [('"', 5), ('"said"', 4), ('5"', 3), ('",', 2)]


def test_a_stray_quote_swallows_no_later_line(path):
    path.write_text('kiwi,5\n"lime,4\nplum,3\n"fig",2\n')
    assert entries(path) == [("kiwi", 5), ('"lime', 4), ("plum", 3), ("fig", 2)]


def test_every_bad_json_line_is_named_or_counted(tmp_path):
    (path := tmp_path / "words.jsonl").write_text('{"word": "kiwi", "n": 2}\n' + '{"word": \n' * 1500)
    with pytest.raises(hd.DataprepError, match="words.jsonl, line 2: invalid JSON"):
        entries(path)
    report = hd.extend_vocab(encoding(), words=path, on_error="skip").report
    assert (report["rows_out"], report["rows_left_out"]) == (1, {"invalid JSON": 1500})
    assert report["skipped_rows"][0]["place"] == "line 2"


@pytest.mark.parametrize(
    "words",
    [
        {"kiwi": 2, "lime": None},
        [("kiwi", 2), "lime"],
        [{"count": 2, "Word": "kiwi"}, {"word": "lime"}],
        pd.Series(["kiwi", "lime", "kiwi"]).value_counts(),
        pd.DataFrame({"freq": [2, 1], "token": ["kiwi", "lime"]}),
    ],
)
def test_words_in_memory(words):
    assert entries(words) == [("kiwi", 2), ("lime", 1)]


def test_a_parquet_file_needs_a_column_of_words(tmp_path):
    path = tmp_path / "words.parquet"
    pd.DataFrame({"word": ["kiwi"], "count": [2]}).to_parquet(path)
    assert entries(path) == [("kiwi", 2)]
    pd.DataFrame({"fruit": ["kiwi"]}).to_parquet(path)
    with pytest.raises(hd.DataprepError, match="no column 'word'. Its columns are: fruit"):
        entries(path)


def test_a_first_line_that_may_be_a_word_or_a_header_is_refused(path):
    path.write_text("tokens\nestoppel\n")
    with pytest.raises(hd.DataprepError, match="words.txt, line 1: 'tokens' may be a word or a header. If it is"):
        entries(path)
    assert entries(hd.Source(path, header_line=1)) == [("estoppel", 1)]
    path.write_text("tokens\t1\nestoppel\n")
    assert entries(path) == [("tokens", 1), ("estoppel", 1)]
    path.write_text("Word\nestoppel\n")
    assert entries(path) == [("estoppel", 1)]


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        (["COVID 19", "Windows 11", "estoppel"], "line 1: 'COVID 19'"),
        (["COVID 19", "Windows 11"], "line 1: 'COVID 19'"),
        (["estoppel", "tort", "2,4"], "line 3: '2,4'"),
    ],
)
def test_numbers_that_may_belong_to_the_words_are_refused(lines, named, path):
    path.write_text("\n".join(lines))
    with pytest.raises(hd.DataprepError, match=f"{named} may be one word.*end each line with a tab"):
        entries(path)

    whole = [(line, 1) for line in lines]
    assert entries(hd.Source(path, delimiter="\t")) == whole
    path.write_text("".join(f"{line}\t\n" for line in lines))
    assert entries(path) == whole


def test_a_list_whose_numbers_are_clearly_frequencies_is_read(path):
    path.write_text("".join(f"{letter}ing 7\n" for letter in "bdklmprstw"))
    assert entries(path)[0] == ("bing", 7)
    path.write_text("kiwi 2\nlime\n")
    assert entries(hd.Source(path, delimiter=" ")) == [("kiwi", 2), ("lime", 1)]
    path.write_text("kiwi\t2\nlime 3\n")  # two lists that were joined
    assert entries(hd.Source(path, delimiter=" ")) == [("kiwi", 2), ("lime", 3)]
