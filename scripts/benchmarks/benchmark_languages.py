"""Language detection, which reads py3langid's model.

Usage: python scripts/benchmarks/benchmark_languages.py

The texts are the web excerpts that the HPLT project's volunteers labelled as good, and the multilingual corpus.
"""

import numpy as np
from measuring import read_rows, run_named, show

from hf_dataprep.core.languages import languages_of

# Asturian is left out: the model lacks it.
CODES = {"ara": "ar", "ben": "bn", "deu": "de", "eng": "en", "gla": "gd", "hin": "hi", "nld": "nl", "nno": "nn"}
CODES |= {"pes": "fa", "pol": "pl", "rus": "ru", "slk": "sk", "zho": "zh"}


def labelled_texts():
    crawled = [row for row in read_rows("web/quality.jsonl.zst") if row["label"] == "good" and row["lang"][:3] in CODES]
    pairs = [(row["text"], CODES[row["lang"][:3]]) for row in crawled]
    pairs += [(row["text"], row["lang"]) for row in read_rows("multilingual/corpus.jsonl.zst")]
    return zip(*pairs, strict=True)


def named():
    texts, codes = labelled_texts()
    whole = np.mean(np.array(languages_of(texts)) == codes)
    starts = np.mean(np.array(languages_of([text[:80] for text in texts])) == codes)
    show(f"Texts in {len(set(codes))} languages named rightly", f"{whole:.1%}; {starts:.1%} from 80 characters")


if __name__ == "__main__":
    run_named(named)
