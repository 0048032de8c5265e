"""Documents and crawls as rows, and the worker processes that extract them."""

import gzip
import http.server
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.core import processes
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.formats import documents, table
from hf_dataprep.io.formats.crawls import record_starts
from hf_dataprep.pipeline.batching import Processor
from hf_dataprep.pipeline.corpus import Corpus
from tests.support.chats import byte_tokenizer
from tests.support.files import ROOT, corpus_rows, folder_bytes, shared, target_rows, write_rows
from tests.support.jobs import command_line
from tests.support.processes import command, run
from tests.support.reading import ReadTexts, read
from tests.support.warcs import page, record, response, warc_bytes, write_crawl, write_warc

PROSE = "The court held that the contract was void, since neither party had signed it in time."
OBEY = "tests.support.extractors:obey"


@pytest.fixture(autouse=True)
def shared_workers(request, monkeypatch):
    """Spares their start to the tests that are not about them."""
    if "obeying" not in request.fixturenames:
        monkeypatch.setattr("hf_dataprep.pipeline.corpus.stop_idle_workers", lambda: None)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_each_document_is_a_row_with_its_relative_path_and_kind(tmp_path):
    as_written = {"a.md": "# Title\n", "b/c.rst": "Title\n=====\n", "b/d.tex": "$x^2$ % note\n", "e.py": "if x:\n\ty\n"}
    write_files(tmp_path, as_written | {"f.html.gz": gzip.compress(page(PROSE).encode())})
    assert read(tmp_path).rows == [
        {"text": text, "source": name, "kind": "code" if name == "e.py" else "prose"}
        for name, text in (as_written | {"f.html.gz": PROSE}).items()
    ]
    assert read(hd.Source(tmp_path / "e.py", format="document")).rows[0]["kind"] == "code"
    assert read(tmp_path / "b" / "c.rst").rows[0]["source"] == "c.rst"


def test_a_stated_encoding_outranks_a_pages_own(tmp_path):
    text = "Суд решил, что договор недействителен, поскольку стороны не подписали его вовремя."
    write_files(tmp_path, {"a.html": f'<meta charset="latin-1">{page(text)}'.encode("cp1251")})
    assert read(hd.Source(tmp_path / "a.html", encoding="cp1251")).texts == [text]


def test_a_notebook_takes_a_stated_encoding(tmp_path):
    write_files(tmp_path, {"a.ipynb": '{"cells": [{"cell_type": "markdown", "source": "déjà"}]}'.encode("cp1252")})
    assert read(hd.Source(tmp_path / "a.ipynb", encoding="cp1252")).texts == ["déjà"]


def test_documents_with_no_text_stop_a_job_only_if_there_are_no_others(tmp_path):
    bad = {
        "app.html": "<html><body><script>start()</script></body></html>",
        "blank.md": " \n",
        "cut.html.gz": gzip.compress(page(PROSE).encode())[:40],
        "cut.pdf": "%PDF-1.7\n1 0 obj\n",
        "latin.tex": "déjà vu".encode("latin-1"),
        "pointer.pdf": "version https://git-lfs.github.com/spec/v1\n",
    }
    files = [write_files(tmp_path, bad) / name for name in bad]
    with pytest.raises(hd.DataprepError, match=r"No document could be read: damaged file \(2\), no main text \(1\)"):
        read(files)
    texts, _, corpus = read([*files, write_files(tmp_path, {"good.md": PROSE}) / "good.md"])
    assert texts == [PROSE]
    reasons = ["no main text", "empty document", "damaged file", "damaged file", "invalid UTF-8", "not a document"]
    assert [row["reason"] for row in corpus.ledger.skipped] == reasons


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("whirlwind.warc.gz", "https://an.wikipedia.org/wiki/Escopete", "provincia de Guadalachara"),
        ("whirlwind.warc.wet.gz", "https://an.wikipedia.org/wiki/Escopete", "Menú principal"),
        ("example.warc.gz", "http://example.com/", "illustrative examples"),
        ("example-resource.warc.gz", "http://example.com/", "illustrative examples"),
        ("example-iana.org-chunked.warc", "http://www.iana.org/", "Management of the DNS Root Zone"),
    ],
)
def test_real_crawls(name, source, words):
    (row,) = read(shared(f"data/web/warc/{name}")).rows
    assert (row["source"], row["kind"]) == (source, "prose")
    assert words in row["text"] and "<div" not in row["text"]


@pytest.mark.parametrize(("name", "kind"), [("whirlwind.warc.wat.gz", "a WAT file"), ("example.arc.gz", "an ARC file")])
@pytest.mark.parametrize("format", [None, "warc"])
def test_wat_and_arc_are_named(name, kind, format):
    with pytest.raises(hd.DataprepError, match=f"{name}: it is {kind}"):
        read(hd.Source(shared(f"data/web/warc/{name}"), format=format))


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_wgets_crawl_is_read_and_nothing_is_fetched(tmp_path):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}/"
        links = f'<link rel="stylesheet" href="{site}a.css"><a href="notes.txt"></a><a href="paper.pdf"></a>'
        files = {"index.html": links + page(PROSE), "notes.txt": "Some notes.", "a.css": "p {}", "robots.txt": "# none"}
        write_files(tmp_path / "site", files | {"paper.pdf": shared("data/documents/hard/earnings.pdf").read_bytes()})
        subprocess.run(["wget", "-q", "-r", "--no-proxy", "--warc-file=crawl", site], cwd=tmp_path, timeout=60)
        requests.clear()
        texts, rows, corpus = read(tmp_path / "crawl.warc.gz")
        server.shutdown()
    assert [row["source"] for row in rows] == [site, f"{site}notes.txt", f"{site}paper.pdf"]
    assert texts[:2] == [PROSE, "Some notes."] and "NVIDIA Corporation" in texts[2]
    assert corpus.ledger.left_out == {"not a document": 2, "HTTP error": 1}  # robots.txt, a.css, and /about
    assert not requests
    with open(tmp_path / "crawl.warc.gz", "rb") as file:
        assert record_starts(file, [1])  # a large one would be cut into shards


def test_a_response_costs_only_itself(tmp_path):
    html = page(PROSE)
    responses = [
        response("http://a.test/missing", html, status="404 Not Found"),
        response("http://a.test/moved", html, status="301 Moved"),
        response("http://a.test/picture", b"\x89PNG", "image/png"),
        response("http://a.test/broken", b"\x1f\x8bnot gzip at all", header="Content-Encoding: gzip"),
        response("http://a.test/decoded", html, header="Content-Encoding: gzip"),
        response("http://me:secret@a.test/?page=2", html, "TEXT/HTML; charset=nonsense"),
        response("http://a.test/plain", "déjà".encode("cp1252"), "text/plain; charset=windows-1252"),
        record("request", b"GET / HTTP/1.1\r\n\r\n", "http://a.test/"),
    ]
    texts, rows, corpus = read(write_warc(tmp_path / "a.warc", responses))
    assert texts == [PROSE, PROSE, "déjà"]
    assert rows[1]["source"] == "http://a.test/?page=2"
    assert corpus.ledger.left_out == {"HTTP error": 1, "redirect": 1, "not a document": 1, "damaged file": 1}
    assert corpus.ledger.skipped[0]["detail"] == "http://a.test/missing: Its status is 404."


@pytest.mark.parametrize("bytes_lost", [30, 200], ids=["in a page", "in a header"])
def test_a_crawl_that_was_cut_short_is_noticed(tmp_path, bytes_lost):
    plain, zipped = files = [write_crawl(tmp_path / name, 3) for name in ("a.warc", "a.warc.gz")]
    for file in files:
        file.write_bytes(file.read_bytes()[:-bytes_lost])
    with pytest.raises(hd.DataprepError, match="a.warc, row 4: damaged file"):
        read(plain)
    with pytest.raises(hd.DataprepError, match="a.warc.gz, row .: damaged file"):
        read(zipped)
    assert len(read(plain, on_error="skip").texts) == 3


def test_a_page_that_the_crawler_cut_short_is_flagged(tmp_path):
    whole = response("http://a.test/", PROSE, "text/plain")
    file = write_warc(tmp_path / "a.warc", [whole, whole.replace(b"\r\n", b"\r\nWARC-Truncated: length\r\n", 1)])
    for engine in (hd.Engine(), hd.Engine(work_dir=tmp_path / "work")):
        corpus = Corpus(file, runner=Runner(1, engine))
        for _ in range(2):
            list(corpus.scan(ReadTexts()))
            assert corpus.ledger.flagged == {"cut short by the crawler": 1}


@pytest.mark.parametrize("name", ["a.warc", "a.warc.gz"])
def test_a_large_crawl_is_cut_between_its_own_records(tmp_path, small_shards, name):
    texts = [row["text"] for row in corpus_rows(30)]
    pages = [response(f"http://a.test/{number}", text, "text/plain") for number, text in enumerate(texts)]
    others = [response("http://b.test/", "inner", "text/plain", crawl="theirs")] * 40
    download = response("http://a.test/old", warc_bytes(others, name.endswith("gz"), "theirs"), "application/warc")
    found, _, corpus = read(write_warc(tmp_path / name, [*pages[:10], download, *pages[10:]]))
    assert found == texts and len(corpus.shards) > 3


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_column_of_html(tmp_path, name):
    rows = [{"id": 1, "Body": page(PROSE)}, {"id": 2, "Body": None}, {"id": 3, "Body": "<p>Use <code>ls</code>.</p>"}]
    write_rows(tmp_path / "a.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    _, found, corpus = read(hd.Source(tmp_path / name, html_column="body"))
    assert found == [{"id": 1, "text": PROSE}, {"id": 3, "text": "Use `ls`."}]
    assert corpus.ledger.left_out == {"empty document": 1}
    with pytest.raises(hd.DataprepError, match="has no column 'html'. Its columns are: id, Body"):
        read(hd.Source(tmp_path / name, html_column="html"))


@pytest.fixture
def obeying(monkeypatch, tmp_path):
    """Makes a crawl whose pages are orders to the extractor."""
    processes.stop_idle_workers()
    monkeypatch.setitem(table.FORMATS, "html", replace(table.FORMATS["html"], extractor=OBEY))
    return lambda *orders: write_warc(tmp_path / "a.warc", [response("http://a.test/", order) for order in orders])


def test_a_file_that_hangs_or_crashes_its_parser_costs_that_file_alone(obeying, monkeypatch):
    monkeypatch.setattr(documents, "SECONDS_A_DOCUMENT", 1)
    children = set(psutil.Process().children())
    texts, _, corpus = read(obeying("one", "hang", "two", "crash", "crash", "three", "raise oops", "four"))
    assert [text.split()[0] for text in texts] == ["one", "two", "three", "four"]
    assert corpus.ledger.left_out == {"timed out": 1, "parser crashed": 2, "damaged file": 1}
    assert corpus.ledger.skipped[-1]["detail"] == "http://a.test/: ValueError: oops"
    assert set(psutil.Process().children()) <= children


def test_ctrl_c_is_not_blamed_on_a_file(obeying):
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        pytest.skip("a job in the background ignores Ctrl-C")
    with pytest.raises(KeyboardInterrupt):
        read(obeying("interrupt"))


def test_one_crawl_keeps_two_workers_busy(obeying, tmp_path, small_blocks):
    (tmp_path / "met").mkdir()
    texts = read(obeying(*[f"meet {tmp_path / 'met'}".ljust(400)] * 4)).texts
    assert len(texts) == 4 and len({text.split()[-1] for text in texts}) == 2


def test_workers_import_little_and_are_replaced(obeying, monkeypatch, small_blocks):
    monkeypatch.setattr(processes, "_BYTES_IN_A_LIFE", 1)
    modules, *texts = read(obeying("modules", *["long".ljust(400)] * 3)).texts
    assert {"numpy", "pyarrow", "numba", "typer"}.isdisjoint(modules.split())
    assert len(set(texts)) == 3


def test_a_busy_worker_dies_with_its_parent(tmp_path):
    script = f"from hf_dataprep.core.processes import *; run_calls([Call({OBEY!r}, [b'meet {tmp_path}'], 600)])"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        while not os.listdir(tmp_path) and parent.poll() is None:
            time.sleep(0.01)
        worker = psutil.Process(int(os.listdir(tmp_path)[0]))
        parent.kill()
    deadline = time.monotonic() + 30
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if worker.status() == psutil.STATUS_ZOMBIE:  # a container may have nothing that reaps it
                raise psutil.ZombieProcess(worker.pid)
            time.sleep(0.05)


def test_a_script_needs_no_main_guard(tmp_path):
    script = "import hf_dataprep as hd\nprint('started')\nprint(hd.convert('a.html').report['rows_out'])"
    write_files(tmp_path, {"script.py": script, "a.html": page(PROSE)})
    assert run(["script.py"], tmp_path).stdout.split() == ["started", "1"]


@pytest.fixture
def extracted(monkeypatch, tmp_path):
    """How often each document was sent to a worker."""
    monkeypatch.chdir(tmp_path)
    counts = Counter()

    def watched(calls):
        counts.update(call.arguments[0] for call in calls)
        return processes.run_calls(calls)

    monkeypatch.setattr(documents, "run_calls", watched)
    return counts


@pytest.mark.parametrize("name", ["clean", "dedup", "select", "fit-dsir", "train-tokenizer", "tokenize", "pack"])
def test_a_command_extracts_each_document_once(tmp_path, extracted, name):
    write_crawl(tmp_path / "raw.warc", 100)
    write_rows(tmp_path / "target.jsonl", target_rows())
    byte_tokenizer().save_pretrained("tokenizer")
    command(command_line(name).replace("raw.jsonl", "raw.warc").replace("chats.jsonl", "") + " --out out")
    assert list(extracted.values()) == [1] * 100


def test_a_function_extracts_each_document_once_however_little_room_is_spare(tmp_path, extracted, monkeypatch):
    monkeypatch.setattr("hf_dataprep.pipeline.shards._MOST_KEPT_BYTES", 0)
    write_rows(tmp_path / "a.jsonl", [{"html": page(row["text"])} for row in corpus_rows(20)])
    corpus = Corpus(hd.Source("a.jsonl", html_column="html"))
    corpus.require_columns(["text"])
    corpus.check_start()
    assert corpus.first_rows(list) == [["text"]] and not extracted
    assert len(hd.select(corpus.inputs, target_rows(), 5).dataset) == 5
    assert list(extracted.values()) == [1] * 20


def test_a_job_that_resumes_extracts_nothing_again(tmp_path, extracted, small_shards, monkeypatch):
    write_crawl(tmp_path / "raw.warc.gz", 30)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Processor, "_run_stage", lambda *_: 1 / 0)
        command("dedup raw.warc.gz --out out")
    command("dedup raw.warc.gz --out out")
    assert list(extracted.values()) == [1] * 30
    assert folder_bytes(tmp_path / "out") == folder_bytes(hd.dedup("raw.warc.gz").save("direct"))


def test_a_wrong_text_column_is_refused_before_any_extraction(tmp_path, extracted):
    runner = Runner(2, hd.Engine(work_dir="work"))
    corpus = Corpus(write_crawl(tmp_path / "a.warc", 3), runner=runner, text_columns=["body"])
    with pytest.raises(hd.DataprepError, match="no column 'body'. Its columns are: text, source, kind"):
        list(corpus.scan(ReadTexts()))
    assert not extracted


def test_documents_of_several_folders_have_distinct_sources(tmp_path, monkeypatch):
    write_files(tmp_path, {"one/notes.md": "The first.", "two/notes.md": "The second."})
    monkeypatch.chdir(tmp_path / "one")
    assert hd.convert([".", "../two/"]).dataset["source"][:] == ["one/notes.md", "two/notes.md"]
    assert hd.convert("../two").dataset["source"][:] == ["notes.md"]
