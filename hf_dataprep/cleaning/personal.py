"""Finds the personal data that has a form: addresses, numbers and keys. It does not find names.

A form that leaves no doubt, such as an IBAN with its checksum, is enough. Any other number needs a word beside it that
says what it is, since orders, dates and sums have as many digits as telephone numbers.
"""

import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hf_dataprep.publish.credentials import ANY_FORM, find_credentials

EMAIL = "e-mail address"
PHONE = "telephone number"
CARD = "card number"
BANK = "bank account"
SSN = "social security number"
IP = "IP address"
SECRET = "key or token"
KINDS = (EMAIL, PHONE, CARD, BANK, SSN, IP, SECRET)


class Found(NamedTuple):
    start: int
    end: int
    kind: str


_PASSWORD_NAME = r"(?i:passw(?:or)?d|pwd)|_PASS"
_KEY_NAME = (
    r"(?i:(?:api|access|secret|private|auth|license|subscription)[ _-]?key|token|secret|bearer|sess(?:ion)?id)"
    r"|_KEY|[?&(](?:key|sig)|appid"
)
_AFTER_NAME = r"""[\\"'`*\] \t]*"""  # as JSON, source code or Markdown closes a name
_LONG_VALUE = r"[\w+/=.-]{16}"
_SEVEN_DIGITS = r"\d(?:[^\w\n,]{0,3}\d){6}"

# For Arrow's RE2, which is far faster than the rest. Text that does not match this holds nothing, as JSON or plain.
MAY_HOLD = "|".join(
    [
        r"@|%40|\\u[0-9a-fA-F]{4}",
        _SEVEN_DIGITS.replace(r"\d", r"\p{Nd}"),
        r"\d\.\d+\.\d+\.\d|:[0-9a-fA-F]*:[0-9a-fA-F]",
        r"[A-Z]{2}\d\d ?[A-Z0-9]{4}",
        rf"(?:{_PASSWORD_NAME}|{_KEY_NAME})(?:{_AFTER_NAME}[:=|>]| is| \W{{0,4}}{_LONG_VALUE})|Basic ",
        ANY_FORM,
    ]
)

_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[\w+/=]*\Z")
_ESCAPED_SPACE = re.compile(r"\\[nrt]|%20")
_ODD_SEPARATORS = str.maketrans("\u00a0\u2009\u202f\u2010\u2011\u2012\u2013", "   ----")
_HAS_NUMBER = re.compile(_SEVEN_DIGITS)

_NAMED_SECRET = re.compile(
    rf"(?:(?P<password>{_PASSWORD_NAME})|{_KEY_NAME})"
    rf"(?:{_AFTER_NAME}(?:: str =|=>|[:=]=?|[|>])(?:\*\* )?| is:?|(?(password)(?!)| ))"
    r"""[ \t]*(?P<quote>\\*["'`])?"""
    r"""(?P<value>(?(quote)[!#-&(-\[\]-_a-~]{6,}|"""  # quoted, it may have any sign
    r"(?:[\w+/!@#$%^*~.=-]|&(?!\w+=)){6,}+(?![(\[])))",
    re.ASCII,
)
_LOGIN = re.compile(
    r"://[^\s:/@]{0,64}:((?![$*%])[^\s/@{<\[\]]{3,128})@|Authorization\W{1,6}Basic ([A-Za-z0-9+/]{12,}=*)"
)
_LETTERS_AND_DIGITS = re.compile(r"[A-Za-z]\d|\d[A-Za-z]")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20,}")
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_LETTER_AND_SIGN = re.compile(r"[A-Za-z][!@#$%^&]")
_STANDS_FOR_A_PASSWORD = re.compile(r"[$%{<]|[a-z_]+\.[a-z_]|(?:new_?|old_?)?pass(?:word)?\d$")
_LEAST_KEY_LENGTH = 16

# Scripts that are written without spaces would join an address to the words around it.
_LETTER = r"0-9A-Za-z\u00c0-\u024f\u0370-\u052f"
_EMAIL = re.compile(
    rf"(?<![{_LETTER}_])[{_LETTER}_](?:[{_LETTER}_.+-]|%2B|(?<=\b[OoDd])'){{0,63}}(?:@|%40)"
    rf"(?:[{_LETTER}][{_LETTER}-]{{0,62}}\.){{1,8}}(?P<top>[a-z]{{2,24}}|[A-Z]{{2,24}}|[A-Z][a-z]{{1,2}}|рф)"
    r"(?![a-z]|_\w|(?<!\.com|\.org|\.net|\.edu)\()"  # or it is code, such as a@b.dot(c)
)
_FILE_EXTENSIONS = {"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "html", "txt", "service"}
_USUAL_DOMAIN = re.compile(r"\.(?:com|org|net|edu|gov|[a-z]{2})$", re.IGNORECASE)

IPV4 = re.compile(r"(?<![A-Za-z\d])(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?![A-Za-z\d]|\.\d)", re.ASCII)
_IPV6 = re.compile(r"(?<![\w:])[0-9a-f]{4}(?::[0-9a-f]{0,4}){2,7}(?<!:)(?![\w:])", re.ASCII | re.IGNORECASE)
_IBAN = re.compile(r"(?<![A-Za-z\d])[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z\d]{4}){2,7}(?:[ -]?[A-Za-z\d]{1,3})?", re.ASCII)
_LEAST_IBAN_LENGTH = 15

# A number starts and ends outside any word, decimal, time or longer number.
_START = r"(?<![A-Za-z\d_$€£])(?<!\d[.:/-])"
_END = r"(?:(?![A-Za-z\d_%]|[.:-]\d)|(?=[A-Z][a-zà-ÿ]{3}))"  # a page may have lost the line break before a word
_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,5})?"
_GROUPED_CARD = re.compile(rf"{_START}(?<!\d{{4}} )\d{{4}}([ -])(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}}){_END}")
_DASHED_SSN = re.compile(rf"{_START}(?!000)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}{_END}")
_AMERICAN_PHONE = re.compile(
    rf"{_START}(?<!\+\d )(?<!\+\d\d )(?:(?:\+|00)?1[ .-]?)?"
    rf"(?:\(\d{{3}}\)[ -]?\d{{3}}[ .-]|\d{{3}}-\d{{3}}-|\d{{3}}\.\d{{3}}\.)\d{{4}}{_EXTENSION}{_END}"
)
_NUMBER = re.compile(
    rf"{_START}(?P<main>(?:\+ ?|\(\+?\d{{1,5}}\)[ .-]?)?\d++"
    rf"(?:(?:[ ./-]| [/-] |[ .-]?\(\d{{1,5}}\)[ .-]?)\d++){{0,7}}){_EXTENSION}{_END}"
)
_YEAR = r"(?:1[5-9]|20)\d\d"
_DATE_OR_AMOUNT = re.compile(
    "|".join(
        [
            rf"(?:{_YEAR}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]{_YEAR}|\d\d?[./]\d\d?[./]\d\d)(?: .*)?",  # a date
            rf"(?:{_YEAR}\W*){{2,}}",  # years
            r"\+?\d+\.\d+|\d+\.\d\d?[ /-].*",  # a decimal, a price or a time
            r"\+?\d{1,3}(?:[ .]\d{3})+(?<=000)",  # thousands
            r"\d\.\d\d?\..*",  # a version
            r"[1-9]\d* ?/ ?\d+|[1-9]\d* - \d+",  # a sum
        ]
    )
)
_NATIONAL_PHONE = re.compile(
    r"0[1-9](?:([ .])\d\d)(?:\1\d\d){3}"  # 01 84 17 61 18
    r"|\(0\d{1,4}\)[\d -]{7,12}"  # (030) 123 456
    r"|0[1-9]\d{0,3}[ -]\d{3,4}[ -]\d{4}"  # 020 7946 0958
    r"|0[1-9]\d{0,2}-\d{2,3} \d\d \d\d"  # 08-555 24 50
    r"|0[1-9]\d{2,3}(?:[ /]| / )\d{6,8}"  # 07700 900123
    r"|0[1-9]\d\d \d{3} \d{3}"  # 0412 345 678
    r"|(?:00|\+ )[1-9]\d{0,2}(?: \(?\d{1,5}\)?){1,3} \d{4,8}"  # 0044 20 7946 0958
    r"|[2-9]\d\d [2-9]\d\d \d{4}"  # 415 555 0132
    r"|(?:8 ?)?\(\d{3,4}\) ?\d{2,3}-\d\d-\d\d|8[ -]\d{3}[ -]\d{3}-\d\d-\d\d"  # 8 (916) 123-45-67
    r"|\(\d\d\) ?\d{4,5}-\d{4}"  # (11) 98765-4321
    r"|1[3-9]\d([ -])\d{4}\2\d{4}"  # 138-1234-5678
    r"|۰۹[۰-۹]{9}"  # ۰۹۱۲۳۴۵۶۷۸۹
)
_CARD_ISSUER = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}")

_WORDS_BEFORE = 48  # in characters
_WORDS_AFTER = 16


def _words(alternatives: str, anywhere: str = "(?!)") -> re.Pattern[str]:
    """As whole words, which an underscore also ends. `anywhere` is for stems, and for scripts without spaces."""
    return re.compile(rf"(?<![^\W\d_])(?:{alternatives})(?![^\W\d_])|{anywhere}", re.IGNORECASE)


_PHONE_WORDS = _words(
    r"(?:tele|cell)?phone(?:s|d|number)?|tel|tél|tlf|ph|mob|mobile?|cell(?=\W*$)|(?:tele)?fax|call(?:ed|ing)?(?![_(])"
    r"|dial|ring|whatsapp|sms|tty|(?:hot|help|land)line|toll.free|(?:desk|office|home|work|contact)(?=:\W*$)"
    r"|(?:contact|reach(?:ed)?|text|answer(?:ing)?|messages?) (?:\w+ ){0,3}(?:at|on|to)|(?:my|contact|her|his) number"
    r"|msisdn|(?:from|to)_number|handy|fon|celular|móvil|mi número|mon numéro|meine nummer|puh|тел",
    r"t[eé]l[eé]f[oó]n|téléphon|rufnummer|телефон|звони|τηλ|电话|電話|手机|手機|联系|聯繫|携帯|전화|연락처"
    r"|تلفن|هاتف|تماس|फ़?ोन|โทร",
)
_PHONE_WORD_AFTER = re.compile(r"[ (-]{1,3}(?:office|fax|mobile|cell|home|work|phone|tel)\b(?! [a-z])", re.IGNORECASE)
_CARD_WORDS = _words(
    r"cards?|cc|visa|mastercard|amex|maestro|carte|tarjeta|cartão", r"karte|карт|卡号|信用卡|カード|کارت"
)
_BANK_WORDS = _words(
    r"(?:account|acct?|a/c)\W*(?:number|num|no|#)|account_(?:number|no)|(?:bank|checking|savings)[ _]account|routing"
    r"|iban|aba|sort code|konto(?:nummer)?",
    r"银行账|口座番号|계좌|شماره حساب",
)
_SSN_WORDS = _words(
    r"ssn|my social(?= is)|social[ _](?:security|insurance)(?:[ _](?:number|no)|\W*$)|sécurité sociale", r"身份证"
)
_OTHER_NUMBER = _words(
    r"(?:order|invoice|id|ids|ref|reference|isbn|issn|doi|tracking|serial|item|product|ticket|case|code|sku|seed|hash"
    r"|timestamp|time|date|created|amount|price|total|size|count|patent|zip)(?:[ _]?(?:number|no|is))*\W*$"
)
_VERSION = re.compile(r"(?:version|release|build|section|chapter|clause|oid|\bv|\bver|§|[=<>~]=)\W{0,4}$", re.I)
_IP_WORDS = _words(r"ip|ipv4|address|addr|host|server|dns|nameserver|gateway|ping|proxy|https?")


def find_personal(text: str, label: str = "") -> list[Found]:
    """In order, and without overlaps. `label` is the name of the column or the key that holds the text."""
    if _DATA_URL.match(text):  # a picture, in which any form may come by chance
        return []
    prefix = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", label) + ': "' if label else ""
    rest = prefix + plain_separators(text)
    finders = [_secrets, _emails, _ip_addresses]
    if _HAS_NUMBER.search(rest):
        finders += [_ibans, _grouped_cards, _dashed_ssns, _american_phones, _other_numbers]
    found: list[Found] = []
    for finder in finders:
        new = without_overlaps(one for one in finder(rest) if one.start >= len(prefix))
        rest = replace_spans(rest, new, lambda one: "\0" * (one.end - one.start))  # so that later finders pass them
        found += new
    return sorted(Found(start - len(prefix), end - len(prefix), kind) for start, end, kind in found)


def plain_separators(text: str) -> str:
    """Of the same length, with spaces for escaped white space, and the usual space and hyphen."""
    spaced = _ESCAPED_SPACE.sub(lambda escape: "\n" * len(escape[0]), text)
    return spaced if spaced.isascii() else spaced.translate(_ODD_SEPARATORS)


def without_overlaps(spans: Iterable[Found]) -> list[Found]:
    """In order. The earlier one wins, and then the longer."""
    kept: list[Found] = []
    for span in sorted(spans, key=lambda one: (one.start, -one.end)):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept


def replace_spans(text: str, spans: Iterable[Found], replacement: Callable[[Found], str]) -> str:
    parts = []
    position = 0
    for span in spans:
        parts += [text[position : span.start], replacement(span)]
        position = span.end
    return "".join([*parts, text[position:]])


def digits_of(text: str) -> str:
    """In ASCII, whatever their script."""
    return "".join(str(int(character)) for character in text if character.isdecimal())


def _before(match: re.Match[str]) -> str:
    return match.string[max(match.start() - _WORDS_BEFORE, 0) : match.start()]


def _secrets(text: str) -> Iterator[Found]:
    for start, end, _ in find_credentials(text):
        yield Found(start, end, SECRET)
    for match in _LOGIN.finditer(text):
        if match[1] not in ("password", "pass", "pwd", "secret", "token"):
            yield Found(*match.span(match.lastindex or 0), SECRET)
    for match in _NAMED_SECRET.finditer(text):
        value = match["value"].rstrip(".")
        if _is_password(value, bool(match["quote"])) if match["password"] else _is_key(value):
            yield Found(match.start("value"), match.start("value") + len(value), SECRET)


def _is_key(value: str) -> bool:
    """Or else it is a word, or the name of a variable, in which digits and capitals seldom take turns with letters."""
    if len(value) < _LEAST_KEY_LENGTH or "://" in value:
        return False
    has_no_words = any(3 * len(_WORD_OR_NUMBER.findall(run)) >= len(run) for run in _LONG_RUN.findall(value))
    return has_no_words or len(_LETTERS_AND_DIGITS.findall(value)) >= 3


def _is_password(value: str, is_quoted: bool) -> bool:
    is_no_word = _LETTERS_AND_DIGITS.search(value) or (is_quoted and _LETTER_AND_SIGN.search(value))
    return bool(is_no_word) and not _STANDS_FOR_A_PASSWORD.match(value)


def _emails(text: str) -> Iterator[Found]:
    if "@" in text or "%40" in text:
        for match in _EMAIL.finditer(text):
            address = match[0]
            if match["top"].lower() in _FILE_EXTENSIONS:  # logo@2x.png is none, but a file may be named after one
                address = address.rpartition(".")[0]
                if not _USUAL_DOMAIN.search(address):
                    continue
            if not address.startswith("git@"):
                yield Found(match.start(), match.start() + len(address), EMAIL)


def _ip_addresses(text: str) -> Iterator[Found]:
    for match in [*IPV4.finditer(text), *_IPV6.finditer(text)]:
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        is_nobodys = address.is_loopback or address.is_reserved or address.is_multicast or match[0].startswith("0.")
        # Versions and sections have small numbers.
        is_doubtful = address.version == 4 and address.packed[0] != 10 and max(address.packed) < 32
        before = _before(match)
        if not is_nobodys and (_IP_WORDS.search(before) or not (is_doubtful or _VERSION.search(before))):
            yield Found(*match.span(), IP)


def _ibans(text: str) -> Iterator[Found]:
    for match in _IBAN.finditer(text):
        if not (match[0][:_LEAST_IBAN_LENGTH].isupper() or _BANK_WORDS.search(_before(match))):
            continue
        # The pattern may have taken the next word too.
        for end in range(match.end(), match.start(), -1):
            if text[end - 1].isalnum() and not re.match(r"[A-Za-z\d]", text[end : end + 1]):
                compact = re.sub("[ -]", "", text[match.start() : end])
                if len(compact) >= _LEAST_IBAN_LENGTH and _has_iban_checksum(compact):
                    yield Found(match.start(), end, BANK)
                    break
        else:
            if _BANK_WORDS.search(_before(match)) and len(digits_of(match[0])) >= 10:  # it was mistyped
                yield Found(match.start(), match.start() + len(re.sub(r"\D+$", "", match[0])), BANK)


def _has_iban_checksum(iban: str) -> bool:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def _has_luhn_checksum(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _is_issued_card(digits: str) -> bool:
    return bool(_CARD_ISSUER.fullmatch(digits)) and _has_luhn_checksum(digits)


def _grouped_cards(text: str) -> Iterator[Found]:
    for match in _GROUPED_CARD.finditer(text):
        if _is_issued_card(digits_of(match[0])) or _CARD_WORDS.search(_before(match)):
            # One of 19 digits has a fifth group.
            longer = re.match(r"[ -]\d{3}\b", text[match.end() : match.end() + 5])
            is_longer = longer and not _has_luhn_checksum(digits_of(match[0]))
            yield Found(match.start(), match.end() + (4 if is_longer else 0), CARD)


def _dashed_ssns(text: str) -> Iterator[Found]:
    for match in _DASHED_SSN.finditer(text):
        if not _OTHER_NUMBER.search(_before(match)) or _SSN_WORDS.search(_before(match)):
            yield Found(*match.span(), SSN)


def _american_phones(text: str) -> Iterator[Found]:
    for match in _AMERICAN_PHONE.finditer(text):
        if not _OTHER_NUMBER.search(_before(match)) or _PHONE_WORDS.search(_before(match)):
            yield Found(*match.span(), PHONE)


def _other_numbers(text: str) -> Iterator[Found]:
    for match in _NUMBER.finditer(text):
        if len(match["main"]) < 7:
            continue
        after = text[match.end() : match.end() + _WORDS_AFTER]
        if kind := _kind_of_number(match["main"], _before(match), after):
            yield Found(*match.span(), kind)
        elif " " in match["main"]:  # it may be several, or a number and then a date
            for part in re.finditer(r"[^ ]{9,}", match["main"]):
                if kind := _kind_of_number(part[0], _before(match), ""):
                    yield Found(match.start() + part.start(), match.start() + part.end(), kind)


def _kind_of_number(number: str, before: str, after: str) -> str | None:
    digits = digits_of(number)
    length = len(digits)
    if length < 7 or _DATE_OR_AMOUNT.fullmatch(number) or _OTHER_NUMBER.search(before):
        return None
    is_one_word = number.isdecimal()
    if is_one_word and _is_issued_card(digits) and not before.endswith(("/", "-", ".")):
        return CARD
    is_international = "+" in number[:2] and 9 <= length <= 15 and digits[0] != "0"
    if is_international and not re.search(r"[\d)] ?$", before) and not number.startswith("+ "):  # or it is a sum
        return PHONE

    is_card = _has_luhn_checksum(digits) or (is_one_word and length in (15, 16))
    candidates = [
        (CARD, _CARD_WORDS, 12 <= length <= 19 and is_card),
        (SSN, _SSN_WORDS, 9 <= length <= 18),
        (BANK, _BANK_WORDS, length <= 20),
        (PHONE, _PHONE_WORDS, length <= 15),
    ]
    named = [(word.end(), kind) for kind, words, fits in candidates if fits for word in words.finditer(before)]
    if named:
        return max(named)[1]  # by the nearest word
    is_phone = _NATIONAL_PHONE.fullmatch(number) or _PHONE_WORD_AFTER.match(after)
    return PHONE if is_phone and length <= 15 else None
