"""Mends wrongly decoded text, stray HTML entities and decomposed letters. In doubt, it leaves a text as it is."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from html.entities import name2codepoint

import numpy as np

from hf_dataprep.cleaning import garbling
from hf_dataprep.cleaning.garbling import are_quoted, outside_code, survey
from hf_dataprep.cleaning.rewriting import changed_values, plain_rows, segment_with
from hf_dataprep.io.arrow import Row, text_array
from hf_dataprep.io.formats.names import extension_of
from hf_dataprep.io.rows import ANSWER_COLUMNS, TURN_COLUMNS
from hf_dataprep.pipeline.origins import origins_in
from hf_dataprep.pipeline.stage import Batch, Segment

WRONG_ENCODING = "wrong encoding"
ENTITIES = "HTML entities"
COMPOSITION = "Unicode composition"

_CHAT_COLUMNS = {
    *("system", "history", "instruction", "input", "context", "prompt", "question", "answer", "rejected"),
    *TURN_COLUMNS,
    *ANSWER_COLUMNS,
}
_KEYS_OF_WORDS = {"content", "value", "text", "reasoning_content", "reasoning", "thinking", "human", "assistant"}
_OF_A_TOOL = re.compile("tool|function|observation|ipython|image|video|audio")  # in a turn's role, or a part's type
_MARKUP_EXTENSIONS = {"md", "markdown", "mdx", "rst", "tex", "ipynb", "xml", "svg"}  # whose entities are meant

_ENTITY = re.compile(r"&(?:amp;)*(?:#\d{2,7}|#[xX][0-9a-fA-F]{2,6}|[A-Za-z][A-Za-z0-9]{1,7});")
_MARKUP = re.compile(r"</[A-Za-z][\w:-]*>|<[A-Za-z][\w:-]* [\w:-]+=[\"']|&lt;/[A-Za-z]\w*&gt;|\A\s*[\[{]\s*[\"{]")
_ABOUT_ENTITIES = re.compile(
    r"(?<![./])\b(?:html|xml)\b|\bentit(?:y|ies)\b|\b(?:un)?escap(?:es?|ed|ing)\b(?! (?:from|the|to|with)\b)|ampersand"
    r"|\b(?:en|de)cod|non-?breaking|character reference|(?:-than|greater than|less than) (?:sign|symbol|character)",
    re.IGNORECASE,
)
# A line of a program, of JSON or of a Markdown table, where a bare character could change the meaning.
_SIGNS_OF_CODE = [
    r"^[ \t]*\|",
    r"""\w\(["'&]|":\s*["{\[]|[{}]$""",
    r"(?:=|return) &(?!amp|quot|nbsp|[gl]t)\w+;$",  # the address of a variable, in C
]
_LINE_OF_CODE = re.compile(rf"^(?=[^\n]*&)[^\n]*?(?:{'|'.join(_SIGNS_OF_CODE)})[^\n]*", re.MULTILINE)

# Common words show which code page a text was in. A guess from its letters alone would often be wrong.
_RUSSIAN = "не на что по это как из за от для но он она они мы вы его все так при был была или що це та да се"
_COMMON_WORDS = {
    "cp1251": _RUSSIAN,
    "koi8-r": _RUSSIAN,
    "cp1253": "και το να της του την των με για από που στο στην είναι τα οι δεν θα σε τον",
    "cp1255": "של את על לא עם הוא היא זה כי גם או כל אם אבל היה",
    "cp1256": "في من على إلى أن عن مع هذا التي الذي در به از که را با است",
}
_LEAST_COMMON_WORDS = 2
_HIGH_WORD = re.compile(r"(?<![A-Za-z\x80-\xff])[\x80-\xff]{2,}(?![A-Za-z\x80-\xff])")
_LATIN_WORD = re.compile("[A-Za-z][À-ÿ]|[À-ÿ][A-Za-z]")


def repair_batch(batch: Batch) -> tuple[Batch, dict[str, int]]:
    """The batch with its texts and rows mended, and how many rows had each kind of fault."""
    counts: Counter[str] = Counter()
    segments = [_repair_segment(segment, counts) for segment in batch.segments]
    return (Batch(segments) if counts else batch), dict(counts)


def repair_texts(texts: Sequence[str]) -> list[str]:
    signs, _ = survey(text_array(texts))
    return [repair_text(text)[0] if sign else text for text, sign in zip(texts, signs, strict=True)]


def repair_text(text: str, is_markup: bool = False) -> tuple[str, list[str]]:
    """Also returns the kinds of fault that it had."""
    kinds = []
    # An entity may hide a misread byte, and either may hide a letter's accent.
    for kind, mend in [(ENTITIES, _unescape), (WRONG_ENCODING, _decode_again), (COMPOSITION, _compose)]:
        mended = text if is_markup and kind == ENTITIES else mend(text)
        if mended != text:
            kinds.append(kind)
            text = mended
    return text, kinds


def _repair_segment(segment: Segment, counts: Counter[str]) -> Segment:
    signs, _ = survey(segment.texts)
    if any(name.lower() == "rejected" for name in segment.columns):  # which is no part of a row's text
        signs |= survey(text_array(["\n".join(_strings_in(row)) for row in segment.rows]))[0]
    # Most signs are false alarms, and a text is cheaper to look at than its row.
    suspects = [
        index
        for index in np.flatnonzero(signs).tolist()
        if "rejected" in map(str.lower, segment.columns) or _may_be_faulty(segment.texts[index].as_py(), signs[index])
    ]
    if not suspects:
        return segment

    rows = dict(zip(suspects, plain_rows(segment.take(suspects)), strict=True))
    changes = {}
    for index, origin in zip(suspects, origins_in(Batch([segment]), np.array(suspects)), strict=True):
        if origin.kind == "code":
            continue
        is_markup = extension_of(origin.source.removesuffix(".txt")) in _MARKUP_EXTENSIONS
        row, kinds = _repair_row(rows[index], segment._text_columns, is_markup)
        if kinds:
            changes[index] = changed_values(rows[index], row)
            counts.update(kinds)
    return segment_with(segment, rows, changes) if changes else segment


def _may_be_faulty(text: str, signs: int) -> bool:
    if signs & garbling.ENTITY and _ENTITY.search(text):
        return True
    if signs & garbling.MISREAD_UTF8 and garbling.misread_utf8(text).sure:
        return True
    return bool(signs & (garbling.MISREAD_CODE_PAGE | garbling.DECOMPOSED))


def _repair_row(row: Row, text_columns: Sequence[str] | None, is_markup: bool) -> tuple[Row, set[str]]:
    kinds: set[str] = set()
    mended: dict[str, str] = {}

    def mend(text: str) -> str:
        mended[text], found = repair_text(text, is_markup)
        kinds.update(found)
        return mended[text]

    paths = [name.lower() for name in text_columns or ["text"]]
    new = _at_paths(row, paths, mend)
    if mended and any(mended):
        return new, kinds
    new = _at_paths(row, _CHAT_COLUMNS, mend)
    return (new, kinds) if kinds and _is_safe_in_a_chat(row, new, mended, kinds) else (row, set())


def _is_safe_in_a_chat(old: Row, new: Row, mended: dict[str, str], kinds: set[str]) -> bool:
    """Not if the fault is the point: another turn corrects it, `rejected` differs by it, or a tool's data has it."""
    if kinds == {COMPOSITION}:
        return True
    faulty: set[str] = set()
    right: set[str] = set()
    for before, after in mended.items():
        words_before, words_after = _words_of(before), _words_of(after)
        faulty |= words_before - words_after
        right |= {word for word in words_after - words_before if not word.isalnum() or not word.isascii()}
    other_turns = _words_of("\n".join(text for text, after in mended.items() if text == after))
    is_corrected = 2 * len(right & other_turns) > len(right)
    return not is_corrected and faulty.isdisjoint(_words_of("\n".join(_strings_in(new))))


def _words_of(text: str) -> set[str]:
    return set(re.split(r"""[ \t\r\n"`(),.:?!\\]+""", text)) - {""}


def _at_paths(row: Row, paths: Sequence[str] | set[str], mend: Callable[[str], str]) -> Row:
    """With the words at these paths mended. A path is a column in lower case, or one inside it, such as `doc.body`."""

    def inside(value: object, path: str) -> object:
        if path in paths:
            return _in_words(value, mend)
        if not any(one.startswith(f"{path}.") for one in paths):
            return value
        if isinstance(value, list):
            return [inside(item, path) for item in value]
        if isinstance(value, dict):
            return {key: inside(item, f"{path}.{key.lower()}") for key, item in value.items()}
        return value

    return {name: inside(value, name.lower()) for name, value in row.items()}


def _in_words(value: object, mend: Callable[[str], str]) -> object:
    """Calls, results and pictures are data, and stay as they are."""
    if isinstance(value, str):
        return mend(value)
    if isinstance(value, list):
        return [_in_words(item, mend) for item in value]
    if isinstance(value, dict) and not any(_OF_A_TOOL.search(str(value.get(key))) for key in ("role", "from", "type")):
        return {key: _in_words(item, mend) if key.lower() in _KEYS_OF_WORDS else item for key, item in value.items()}
    return value


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _in_prose(text: str, prose: str, mend: Callable[[str], str]) -> str:
    """Mends the stretches that are not blanked out in `prose`."""
    parts = []
    position = 0
    for blank in re.finditer("\0+", prose):
        parts += [mend(text[position : blank.start()]), text[blank.start() : blank.end()]]
        position = blank.end()
    return "".join([*parts, mend(text[position:])])


def _unescape(text: str) -> str:
    if not _ENTITY.search(text):
        return text
    prose = outside_code(text)
    if _MARKUP.search(prose):
        return text
    prose = _LINE_OF_CODE.sub(lambda line: "\0" * len(line[0]), prose)
    entities = [entity for entity in _ENTITY.finditer(prose) if _character_of(entity) != entity[0]]
    if not entities or are_quoted(text, entities, _ABOUT_ENTITIES, html.unescape):
        return text
    return _in_prose(text, prose, lambda part: _ENTITY.sub(_character_of, part))


def _character_of(entity: re.Match[str]) -> str:
    """It may have been escaped several times. HTML 5's further names, such as `&map;`, are more often code."""
    name = entity[0][1:-1].rpartition(";")[2]
    if name.startswith("#") or name in name2codepoint or name == "apos":
        character = html.unescape(f"&{name};")
        if character and character != "\ufffd" and (character >= " " or character in "\t\n\r"):
            return character
    return entity[0]


def _decode_again(text: str) -> str:
    if text.isascii():
        return text
    return _from_utf8(_from_code_page(text))


def _from_utf8(text: str) -> str:
    sure, doubtful = garbling.misread_utf8(text)
    if not sure:
        return text

    # ftfy would take the end of "IRMÃ e" for an à.
    characters = list(outside_code(text))
    for match in [*doubtful, *re.finditer("(?<=[A-Z])[ÂÃ] ", text)]:
        characters[match.start() : match.end()] = "\0" * len(match[0])
    return _in_prose(text, "".join(characters), lambda part: "\n".join(map(_line_from_utf8, part.split("\n"))))


def _line_from_utf8(line: str) -> str:
    if line.isascii() or not garbling.has_sign_of_utf8(line):
        return line
    line = line.replace(garbling.BYTE_ORDER_MARK, "")
    decoded = garbling.decoded(line)
    if garbling.is_all_misread(line) and not garbling.has_sign_of_utf8(decoded):  # the usual case, which is quick
        return decoded
    import ftfy

    mended = ftfy.fix_encoding(line)
    # ftfy passes over some faults that stand among right letters.
    return mended if mended != line and not garbling.misread_utf8(mended).sure else garbling.decoded(mended)


def _from_code_page(text: str) -> str:
    if len(garbling.accented_words(text)) < 2:
        return text
    prose = outside_code(text)
    words = {word.encode("latin-1") for word in _HIGH_WORD.findall(prose)}
    scores = Counter(
        {
            encoding: len({word.decode(encoding, "replace").lower() for word in words}.intersection(common.split()))
            for encoding, common in _COMMON_WORDS.items()
        }
    )
    (encoding, best), (_, second) = scores.most_common(2)
    if best < max(_LEAST_COMMON_WORDS, 2 * second):
        return text

    def mend_line(line: str) -> str:
        if line.isascii() or len(_LATIN_WORD.findall(line)) > len(_HIGH_WORD.findall(line)):
            return line
        try:
            return garbling.as_bytes(line).decode(encoding)
        except UnicodeError:
            return line

    return _in_prose(text, prose, lambda part: "\n".join(map(mend_line, part.split("\n"))))


@cache
def _composing_marks() -> re.Pattern[str]:
    return re.compile(f"([{garbling.composing_pairs()[1]}]+)")


def _compose(text: str) -> str:
    """Only this part of NFC. The rest would replace the Ångström sign, take क़ apart, and reorder Hebrew's points."""
    return text if unicodedata.is_normalized("NFC", text) else _in_prose(text, outside_code(text), _compose_letters)


def _compose_letters(text: str) -> str:
    parts = _composing_marks().split(text)
    for place in range(1, len(parts), 2):
        before = parts[place - 1]
        letter = before[-1:] + parts[place]
        composed = unicodedata.normalize("NFC", letter)
        if len(composed) < len(letter) and letter[0] in garbling.composing_pairs()[0]:
            parts[place - 1] = before[:-1]
            parts[place] = composed
    return "".join(parts)
