"""FineWeb's filters and its MinHash, but for the filters that download a model or a list.

Usage: ROWS LANGUAGE OUT, with an interpreter that has datatrove
For a language other than English, the word splitter and the stop words are that language's, as in FineWeb 2.
"""

import json
import sys
import tempfile
from pathlib import Path

from datatrove.pipeline import filters
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader

STOP_WORDS = {"eng": None, "swe": ["och", "att", "det", "som", "en", "på", "är", "för"]}  # None gives Gopher's own


def filtered(file, language):
    documents = JsonlReader(str(file.parent), glob_pattern=file.name).run()
    for step in [
        filters.GopherRepetitionFilter(language=language),
        filters.GopherQualityFilter(language=language, stop_words=STOP_WORDS[language]),
        filters.C4QualityFilter(language=language, filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(language=language),
    ]:
        documents = step.run(documents)
    return list(documents)


def without_copies(documents, language, scratch):
    signatures, buckets, removed = (f"{scratch}/{name}" for name in ("signatures", "buckets", "removed"))
    config = minhash.MinhashConfig()
    minhash.MinhashDedupSignature(signatures, config=config, language=language).run(iter(documents))
    for bucket in range(config.num_buckets):
        minhash.MinhashDedupBuckets(signatures, buckets, config=config).run(None, bucket, config.num_buckets)
    minhash.MinhashDedupCluster(buckets, removed, config=config).run(None)
    return list(minhash.MinhashDedupFilter(removed).run(iter(documents)))


if __name__ == "__main__":
    rows, language, out = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        kept = without_copies(filtered(Path(rows), language), language, scratch)
    lines = [json.dumps({"text": document.text, "source": document.metadata["source"]}) + "\n" for document in kept]
    Path(out).write_text("".join(lines))
