"""Whether the time stays about linear on inputs that would make a careless method quadratic. Linux only.

Usage: python scripts/benchmarks/benchmark_growth.py [copies|near_copies|one_template|footers|one_long_word]

No test is timed, so run this after changing how duplicates, boilerplate or merges are found. Each measure runs a job in
a new process on an input, and on ten times that input.
"""

import random

from measuring import SHARE, in_new_process, read_texts, run_named, show, write_rows
from processes import WORK

ROWS = round(100_000 * SHARE)
TEXTS = read_texts("mixed/corpus.jsonl.zst")[:500]
PAGE = " ".join(TEXTS[0].split()[:60])


def show_growth(label, call, texts_of, count=ROWS):
    """`call` is code that reads `file`, and `texts_of` gives the input of a size."""

    def code_for(size):
        file = write_rows(WORK / f"{size}.jsonl", ({"text": text} for text in texts_of(size)))
        return f"file = {file!r}\n{call}"

    warm_up = f"import hf_dataprep as hd\n{code_for(count // 10)}"
    small, large = (in_new_process(code_for(size), warm_up) for size in (count, 10 * count))
    ratio = large["seconds"] / small["seconds"]
    show(label, f"{ratio:.1f}× the time", f"{large['seconds']:.1f} s", f"{large['added']:.0f} MB added")


def copies():
    show_growth("Copies of one page", "hd.dedup(file)", lambda count: [PAGE] * count)


def near_copies():
    def pages(count):
        return (f"{PAGE} Visitor {row}" for row in range(count))

    show_growth("Near-copies of one page", "hd.dedup(file)", pages)


def one_template():
    as_letters = str.maketrans("0123456789", "abcdefghij")

    def questions(count):
        return (f"{PAGE} Who is {str(row).translate(as_letters)}?" for row in range(count))

    show_growth("Questions after one prompt", "hd.dedup(file)", questions)


def footers():
    words = sorted({word for text in TEXTS for word in text.split() if word.isalpha()})
    footer = "We use cookies to improve this site. By going on, you agree to that."
    rng = random.Random(0)

    def pages(count):
        return (f"{' '.join(rng.choices(words, k=20))}.\n{footer}" for _ in range(count))

    show_growth("Pages with one footer", "hd.clean(file, strip_boilerplate=True)", pages)


def one_long_word():
    def genome(letters):
        return ["".join(random.Random(0).choices("ACGT", k=letters))]

    show_growth("One line of `ACGT`", "hd.train_tokenizer(file, 4096)", genome, 5 * ROWS)


if __name__ == "__main__":
    run_named(copies, near_copies, one_template, footers, one_long_word)
