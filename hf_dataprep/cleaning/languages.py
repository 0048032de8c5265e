"""The language of a text, by CLD2."""

from collections.abc import Collection
from types import ModuleType

import regex

from hf_dataprep.cards.about import ISO_CODES, REFUSED_BY_CLD2
from hf_dataprep.errors import DataprepError

_EXCERPTS = 4
_EXCERPT_CHARACTERS = 100
_BEYOND_DOUBT = 0.95


def _cld2() -> ModuleType:
    try:
        import pycld2
    except ImportError:
        raise DataprepError('`languages` needs pycld2. Run: pip install "hf_dataprep[languages]"') from None
    module: ModuleType = pycld2
    return module


def _iso_code(code: str) -> str:
    return ISO_CODES.get(code, code).lower()


def check_languages(wanted: Collection[str]) -> None:
    cld2 = _cld2()
    codes = {name.lower(): _iso_code(code) for name, code in cld2.LANGUAGES if name in cld2.DETECTED_LANGUAGES}
    for code in wanted:
        if code not in codes.values():
            meant = codes.get(code) or _iso_code(regex.split("[-_]", code)[0])
            fix = f"Write {meant!r}." if meant in codes.values() else "Use ISO 639-1 codes, such as en, fa or zh."
            raise DataprepError(f"`languages` has {code!r}, which is not the code of a language that CLD2 knows. {fix}")


def share_in_languages(text: str, wanted: Collection[str]) -> float:
    """How much of the text is in those languages. CLD2 is slow, so excerpts that leave no doubt stand for the whole."""
    if len(text) > 2 * _EXCERPTS * _EXCERPT_CHARACTERS:
        step = len(text) // _EXCERPTS
        starts = range(step // 4, step * _EXCERPTS, step)
        share = _measure(" ".join(text[start : start + _EXCERPT_CHARACTERS] for start in starts), wanted)
        if share >= _BEYOND_DOUBT:
            return share
    return _measure(text, wanted)


def _measure(text: str, wanted: Collection[str]) -> float:
    cld2 = _cld2()
    try:
        _, _, found = cld2.detect(text, isPlainText=True, bestEffort=True)
    except cld2.error:
        _, _, found = cld2.detect(REFUSED_BY_CLD2.sub(" ", text), isPlainText=True, bestEffort=True)
    return float(sum(percent for _, code, percent, _ in found if _iso_code(code) in wanted)) / 100
