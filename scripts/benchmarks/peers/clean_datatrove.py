"""FineWeb's filters, but for those that download a model or a list, and then MinHash.

Usage: CORPUS OUT
Prints the seconds of the work on one core, without the imports.
"""

import sys
import time
from pathlib import Path

from datatrove.pipeline import filters
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader

corpus, out = map(Path, sys.argv[1:])
signatures, buckets, removed = (str(out / name) for name in ("signatures", "buckets", "removed"))
config = minhash.MinhashConfig()
steps = [
    filters.GopherRepetitionFilter(),
    filters.GopherQualityFilter(),
    filters.C4QualityFilter(filter_no_terminal_punct=False),
    filters.FineWebQualityFilter(),
]


def filtered(limit):
    documents = JsonlReader(str(corpus.parent), glob_pattern=corpus.name, limit=limit).run()
    for step in steps:
        documents = step.run(documents)
    return list(documents)


filtered(5)  # loads the word splitter before the clock starts
start = time.process_time()
documents = filtered(-1)
minhash.MinhashDedupSignature(signatures, config=config).run(iter(documents))
for bucket in range(config.num_buckets):
    minhash.MinhashDedupBuckets(signatures, buckets, config=config).run(None, bucket, config.num_buckets)
minhash.MinhashDedupCluster(buckets, removed, config=config).run(None)
list(minhash.MinhashDedupFilter(removed).run(iter(documents)))
print(time.process_time() - start)
