"""WARC files and pages, written by the letter of the standard, with none of the code that reads them."""

import gzip

from tests.support.files import corpus_rows


def page(text):
    menu = '<nav><a href="/">Home</a> <a href="/about">About us</a></nav>'
    return f"<html><body>{menu}<main><p>{text}</p></main></body></html>"


def record(kind, content, url=None, content_type="application/http; msgtype=response", crawl="ours"):
    headers = [f"WARC-Type: {kind}", f"Content-Type: {content_type}", f"Content-Length: {len(content)}"]
    headers.append(f"{'WARC-Record-ID' if kind == 'warcinfo' else 'WARC-Warcinfo-ID'}: <urn:uuid:{crawl}>")
    if url:
        headers.append(f"WARC-Target-URI: {url}")
    return "\r\n".join(["WARC/1.0", *headers, "", ""]).encode() + content + b"\r\n\r\n"


def response(url, body, content_type="text/html", status="200 OK", header="Server: test", crawl="ours"):
    head = f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\n{header}\r\n\r\n"
    return record("response", head.encode() + (body.encode() if isinstance(body, str) else body), url, crawl=crawl)


def warc_bytes(records, is_zipped, crawl="ours"):
    """Crawlers compress each record by itself."""
    records = [record("warcinfo", b"software: test\r\n", content_type="application/warc-fields", crawl=crawl), *records]
    return b"".join(gzip.compress(one, 0, mtime=0) if is_zipped else one for one in records)


def write_warc(path, records):
    path.write_bytes(warc_bytes(records, path.suffix == ".gz"))
    return path


def write_crawl(path, count):
    """Of `corpus_rows`, and then one page that is missing."""
    pages = [response(f"http://site.test/{row['id']}", page(row["text"])) for row in corpus_rows(count)]
    return write_warc(path, [*pages, response("http://site.test/gone", "", status="404 Not Found")])
