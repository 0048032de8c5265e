"""Crawls with planted junk. It is made as spammers and broken tools make it, with no regard to how it is detected."""

import base64
import random
from collections import Counter


def _keywords(texts, rng, count=40):
    words = Counter(word for text in rng.sample(texts, 30) for word in text.split() if len(word) > 4)
    return [word for word, _ in words.most_common(count)]


def one_word(texts, rng):
    return f"{rng.choice(_keywords(texts, rng))} " * rng.randint(100, 400)


def looped_sentence(texts, rng):
    words = rng.choice(texts).split()
    loop = words[20 : 20 + rng.randint(6, 25)]
    return " ".join(words[: rng.randint(0, 20)] + loop * rng.randint(8, 30))


def doorway_page(texts, rng):
    phrase = " ".join(rng.choice(texts).split()[5 : rng.randint(15, 25)])
    return "\n".join(f"{phrase} {keyword} {rng.randint(1, 999)}" for keyword in _keywords(texts, rng, 25))


def keyword_list(texts, rng):
    return rng.choice([", ", " ", " | ", "\n"]).join(rng.choices(_keywords(texts, rng, 150), k=rng.randint(120, 400)))


def shuffled(texts, rng):
    words = " ".join(rng.sample(texts, 3)).split()[: rng.randint(150, 600)]
    return " ".join(rng.sample(words, len(words)))


def word_salad(texts, rng):
    return " ".join(rng.choices(" ".join(rng.sample(texts, 20)).split(), k=rng.randint(150, 600)))


def misread(texts, rng):
    text = rng.choice(texts).replace("'", "’").replace(" ", "\u00a0", 20)
    right, wrong = rng.choice([("utf-8", "cp1252"), ("utf-8", "latin-1"), ("utf-16", "latin-1"), ("utf-8", "ascii")])
    return text.encode(right).decode(wrong, "replace")


def binary(texts, rng):
    content = rng.randbytes(rng.randint(1500, 4000))
    return rng.choice([content.decode(errors="replace"), base64.encodebytes(content).decode()])


JUNK = [one_word, looped_sentence, doorway_page, keyword_list, shuffled, word_salad, misread, binary]


def planted_crawl(good, domain, each, seed=0):
    """The good texts, and `each` rows of every kind of junk, made from the domain's. Copies follow their originals."""
    rng = random.Random(seed)
    domain = [text for text in domain if len(text.split()) >= 60]
    rows = [{"text": text, "kind": "good"} for text in good]
    rows += [{"text": make(domain, rng), "kind": make.__name__} for make in JUNK for _ in range(each)]
    rng.shuffle(rows)
    rows += [{"text": text, "kind": "copy"} for text in rng.choices(domain, k=each)]
    rows += [{"text": f"{text.upper()}\nShare this", "kind": "near_copy"} for text in rng.choices(domain, k=each)]
    return rows


def prose(count, seed=0, sentences=14):
    """Texts from a small grammar, so that they have common words, rare ones, and an order."""
    rng = random.Random(seed)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    frames = [
        "The _ of the _ was _ in a _.",
        "It is _ that a _ will be _ by the _.",
        "We have _ to _ with some _ and their _.",
        "If you _ for an _, then they can _ it.",
        "She had _ on his _, but he did not _.",
    ]

    def sentence():
        first, *rest = rng.choice(frames).split("_")
        return first + "".join("".join(rng.choices(syllables, k=3)) + part for part in rest)

    return [" ".join(sentence() for _ in range(sentences)) for _ in range(count)]
