"""From WARC files to cleaned rows, as whole commands on two cores, against datatrove with trafilatura.

Usage: python scripts/benchmarks/benchmark_crawl.py

The two have different rules, so it also prints how many rows each kept.
"""

import gzip
import json
import os
import random
import re
import string
import sys
import uuid
from contextlib import ExitStack
from functools import cache, partial
from itertools import islice

from installing import python_apart
from measuring import SHARE, read_rows, run_named, seconds, show, times
from processes import RUN, WORK, run_ours, run_peer

MARKUP = re.compile(r"(<script.*?</script>|<style.*?</style>|<[^>]*>|&\w+;)", re.DOTALL | re.IGNORECASE)
LONG_WORD = re.compile(r"[a-z]{5,}")


@cache
def real_pages():
    """Each is its URL and its parts, which are text and markup in turn."""
    rows = [*read_rows("web/html_zyte.jsonl.zst"), *read_rows("web/html_wcxb.jsonl.zst")]
    return [(row["url"], MARKUP.split(row["html"])) for row in rows]


def pages(copies):
    """The real pages, then copies with their long words enciphered.

    Those are no duplicates, and keep the markup, the lengths and the stop words that filters look at.
    """
    for copy in range(copies):
        letters = "".join(random.Random(copy).sample(string.ascii_lowercase, 26)) if copy else string.ascii_lowercase
        cipher = str.maketrans(string.ascii_lowercase, letters)
        encipher = partial(LONG_WORD.sub, lambda word, cipher=cipher: word[0].translate(cipher))
        for url, parts in real_pages():
            changed = list(parts)
            changed[::2] = map(encipher, parts[::2])
            yield f"{url}#{copy}", "".join(changed)


def record(headers, content):
    headers = headers | {"WARC-Date": "2024-01-01T00:00:00Z", "Content-Length": len(content)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return gzip.compress(f"WARC/1.0\r\n{head}\r\n".encode() + content + b"\r\n\r\n", 1)


def write_crawl(name, fetched, num_files):
    """As Common Crawl writes them. Returns their folder and the number of pages."""
    folder = WORK / name
    folder.mkdir()
    crawl_id = f"<{uuid.uuid4().urn}>"
    count = 0
    with ExitStack() as stack:
        files = [stack.enter_context(open(folder / f"{number}.warc.gz", "wb")) for number in range(num_files)]
        for file in files:
            file.write(record({"WARC-Type": "warcinfo", "WARC-Record-ID": crawl_id}, b"software: benchmark\r\n"))
        for count, (url, html) in enumerate(fetched, 1):
            headers = {
                "WARC-Type": "response",
                "WARC-Record-ID": f"<{uuid.uuid4().urn}>",
                "WARC-Warcinfo-ID": crawl_id,
                "WARC-Target-URI": url,
                "WARC-Identified-Payload-Type": "text/html",
                "Content-Type": "application/http; msgtype=response",
            }
            response = f"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n{html}"
            files[count % num_files].write(record(headers, response.encode(errors="replace")))
    return folder, count


def clean(folder):
    """Returns the number of rows kept."""
    run_ours(f"clean {folder}")
    return json.loads((RUN / "out" / "report.json").read_text())["rows_out"]


def warm_up():
    """Keeps to two cores, and compiles our kernels. Returns a crawl of a few pages."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    folder, _ = write_crawl("few", list(pages(1))[:8], 2)
    clean(folder)
    return folder


def speed():
    """There are two files, since datatrove gives a file to each core."""
    peer = partial(run_peer, "crawl_datatrove", python=python_apart())
    peer(warm_up())
    folder, count = write_crawl("speed", islice(pages(2), round(SHARE * 2 * len(real_pages()))), 2)
    kept = {}
    theirs = seconds(lambda: kept.update(theirs=int(peer(folder))))
    ours = seconds(lambda: kept.update(ours=clean(folder)))
    print(f"We kept {kept['ours']} rows, and datatrove {kept['theirs']}.", file=sys.stderr)
    show(f"`clean`, {count} crawled pages", f"{ours:.1f} s", "datatrove", f"{theirs:.1f} s", times(theirs / ours))


if __name__ == "__main__":
    run_named(speed)
