"""A repository or a site as it lies on disk, and what tells it from a folder of data."""

import gzip
import json
import shutil
import subprocess

import fsspec
import pytest
import yaml

import hf_dataprep as hd
from hf_dataprep.cli.command import run_command
from hf_dataprep.cli.running import run_recipe
from hf_dataprep.io.resolve import resolve
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.files import folder_bytes
from tests.support.folders import CHECKOUT, PASSED_OVER, PRIVATE_KEY, READ, names_read, write_files

ROW = '{"text": "A row."}\n'
PAGE = "<html><body><p>A page.</p></body></html>"
GUIDES = {f"guide-{letter}.md": "A line of a guide.\n" * 20 for letter in "abcdef"}


@pytest.fixture
def checkout(tmp_path):
    return write_files(tmp_path / "checkout", CHECKOUT)


@pytest.mark.parametrize("format", [None, "document"])
def test_a_checkout_gives_its_docs_and_source_each_with_its_path(checkout, format):
    rows = hd.convert(hd.Source(checkout, format=format)).dataset.to_list()
    assert {row["source"]: row["text"] for row in rows} == READ
    kinds = {row["source"]: row["kind"] for row in rows}
    assert (kinds["tests/test_core.py"], kinds["README.md"]) == ("code", "prose")


def test_the_summary_and_the_saved_report_count_what_was_passed_over_and_name_none_of_it(checkout, tmp_path):
    result = hd.convert(checkout)
    assert str(result).splitlines()[0].startswith(f"Read checkout as a repository: {len(READ)} files (")
    assert str(result).splitlines()[1].startswith("  passed over: ")
    saved = folder_bytes(result.save(tmp_path / "out"))
    account = json.loads(saved["report.json"])["inputs"][0]["folder"]
    assert account["passed_over"] == {kind: len(files) for kind, files in PASSED_OVER.items()}
    assert (account["read_as"], account["name"]) == ("a repository", "<local>")
    names = [name.encode() for files in PASSED_OVER.values() for name in files if "." in name[1:]]
    assert not [name for name in names for content in saved.values() if name in content]


def test_the_summary_gives_unknown_extensions_and_a_saved_folder_does_not(tmp_path):
    unknown = dict.fromkeys(["a.odt", "b.odt", "letter.to-ingrid", "minutes"], "Words.")
    result = hd.convert(write_files(tmp_path / "site", {"index.html": PAGE, **unknown}))
    assert str(result).splitlines()[1:3] == [
        "  passed over: 4 files (4 unknown format). `inspect` on this source names them",
        "  of unknown format: 2 .odt, 1 .to-ingrid, 1 with no extension",
    ]
    saved = folder_bytes(result.save(tmp_path / "out"))
    assert not [name for name, content in saved.items() if b"ingrid" in content or b"minutes" in content]
    assert "passed over: 4 files (4 unknown format)\n" in str(hd.inspect(tmp_path / "out"))


def test_a_site_gives_its_notes_that_have_no_extension(tmp_path):
    site = write_files(tmp_path, {"index.html": PAGE, "README": "Read me.", "faq": PAGE, "copyright": "Ours."})
    (site / "changelog.gz").write_bytes(gzip.compress(b"Mended the pier."))
    result = hd.convert(site)
    texts = {row["source"]: row["text"] for row in result.dataset}
    assert texts == {
        "README": "Read me.",
        "changelog.gz": "Mended the pier.",
        "faq": "A page.",
        "index.html": "A page.",
    }
    assert result.report["inputs"][0]["folder"]["passed_over"] == {"licence": 1}


def test_a_checkout_is_the_same_in_a_bucket_under_a_glob_and_beside_another(checkout, tmp_path):
    fsspec.filesystem("memory").put(str(checkout), "/a-checkout", recursive=True)
    assert names_read("memory://a-checkout") == names_read(f"{checkout}/**") == sorted(READ)
    assert names_read(f"{checkout}/**/*.py") == sorted(name for name in READ if name.endswith(".py"))
    shutil.copytree(checkout, tmp_path / "other")
    both = [f"{folder}/{name}" for folder in ("checkout", "other") for name in sorted(READ)]
    assert names_read(tmp_path) == names_read(f"{tmp_path}/*") == both


def test_an_earlier_output_and_links_that_leave_a_checkout_are_not_read(checkout, tmp_path):
    hd.convert(checkout).save(checkout / "out")
    (tmp_path / "diary.md").write_text("Private.")
    (checkout / "outside.md").symlink_to(tmp_path / "diary.md")
    (checkout / "broken.md").symlink_to(checkout / "absent.md")
    assert names_read(checkout) == sorted(READ)


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
def test_what_is_ignored_is_what_git_ignores(tmp_path):
    folders = ["", "a/", "a/b/", "a/logs/", "logs/", "c/", "c/a/"]
    files = {f"{folder}{name}.py": "pass" for folder in folders for name in ("x", "top", "keep", "tmp_1", "mine")}
    files[".gitignore"] = "# note\r\n/top.py\r\nlogs/\r\ntmp_*\r\n!logs/keep.py\r\nc/*\r\n!c/keep.py\r\n!\r\n"
    files["a/.gitignore"] = "!tmp_1.py\n/x.py\nb/**/keep.py\n"
    write_files(tmp_path, files)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    write_files(tmp_path, {".git/info/exclude": "mine.py"})
    for folder in (tmp_path, tmp_path / "a"):
        listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "*.py"], cwd=folder, text=True)
        assert names_read(folder) == sorted(listed.split())


def test_naming_an_ignored_folder_reads_it(checkout):
    write_files(checkout, {"scratch/rows/a.jsonl": ROW, "papers/.gitignore": "*", "papers/a.md": "A.", ".git/HEAD": ""})
    assert names_read(checkout) == sorted(READ)
    assert names_read(checkout / "scratch" / "rows") == ["a.jsonl"]
    assert names_read(checkout / "papers") == ["a.md"]
    assert names_read(checkout / "scratch" / "notes") == ["idea.md"]


def test_a_site_gives_its_pages(tmp_path):
    pages = ["guide/testing.html", "index.html", "test/index.html"]
    others = ["print.html", "app.js", "style.css", "robots.txt", "_sources/index.rst.txt", "search/search_index.json"]
    write_files(tmp_path, dict.fromkeys(pages + others, PAGE))
    assert names_read(tmp_path) == pages
    assert resolve(tmp_path)[0].listing["read_as"] == "a site"


def test_what_a_site_is_built_from_is_documentation(tmp_path):
    files = ["README.md", "_templates/layout.html", "conf.py", "index.rst", "install.rst", "usage.rst"]
    write_files(tmp_path, dict.fromkeys(files, PAGE))
    assert names_read(tmp_path) == files
    assert resolve(tmp_path)[0].listing["read_as"] == "documentation"


@pytest.mark.parametrize(
    ("data", "strays"),
    [
        ({"a.jsonl": ROW}, {"index.html": PAGE * 99, "prepare.py": "pass\n" * 99, "README.md": "Rows."}),
        ({"a.csv": "review\nGood.\n"}, {"index.html": PAGE}),
        ({"a.xlsx": "A workbook."}, {"prepare.py": "pass"}),
        ({"a.json": f"[{ROW}]"}, {"paper.pdf": "%PDF", "backup.zip": "not opened"}),
        ({"a.jsonl": ROW * 99}, {"pyproject.toml": "", "prepare.py": "pass", ".gitignore": "*.jsonl"}),
        ({"a.jsonl": ROW * 999}, {f"step_{number}.py": "pass" for number in range(9)}),
        ({"data/train.parquet": "PAR1"}, {".git/HEAD": "", "README.md": "A card.", "data/test.parquet": "PAR1"}),
        ({"train.txt": "A line."}, {".git/HEAD": "", "README.md": "A card.", "test.txt": "Held out."}),
        ({"a.txt": "One.", "b.txt": "Two."}, {"index.html": PAGE, "get.py": "pass", ".gitignore": "*.txt"}),
        ({"a.warc.gz": "WARC"}, {"index.html": PAGE, "manifest.json": "{}"}),
        ({"a.jsonl": ROW}, {"credentials.json": ROW}),
        (GUIDES, {"fixture.json": f"[{ROW}]", "README.md": "A card."}),
        ({"a.md": "A note."}, {"broken.json": "{,"}),
        ({"a.pdf": "%PDF", "blood_test.pdf": "%PDF"}, {"metadata.csv": "file,year\na.pdf,2020\n"}),
        ({"train/a.pdf": "%PDF", "train/a.py": "pass"}, {"test/a.pdf": "%PDF", "test/a.py": "pass"}),
        ({"setup.py": "", "a.py": "", "b.py": "", "c.py": "", "data/train.txt": "A."}, {"data/test.txt": "B."}),
        ({"train/a.md": "A."}, {".git/HEAD": "", "README.md": "A card.", "test/a.md": "Held out."}),
        ({"page.html": PAGE}, {"page_files/frame.html": PAGE, "page_files/app.js": "run()"}),
        (GUIDES, {"server.txt": PRIVATE_KEY, "notes.txt": "export DB_PASSWORD=hunter2hunter2\n"}),
    ],
)
def test_strays_do_not_change_what_a_folder_is(tmp_path, data, strays):
    assert names_read(write_files(tmp_path, data | strays)) == sorted(data)


@pytest.mark.parametrize("more", [{"rows.jsonl": ROW * 60}, {"rows.jsonl": ROW * 999, "setup.py": "pass"}])
def test_a_folder_that_could_be_either_is_refused_with_both_fixes(tmp_path, more):
    write_files(tmp_path, GUIDES | more)
    with pytest.raises(hd.DataprepError, match=r'both tables, such as rows.jsonl.*include="\*.jsonl".*skip="\*.jsonl"'):
        resolve(tmp_path)
    assert names_read(hd.Source(tmp_path, include="*.jsonl")) == ["rows.jsonl"]
    assert names_read(hd.Source(tmp_path, skip="*.jsonl")) == sorted({*GUIDES, *more} - {"rows.jsonl"})


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        ({"include": "*.py", "skip": ["tests/", "__init__.py"]}, ["src/tool/build/steps.py", "src/tool/core.py"]),
        ({"include": "docs/"}, ["docs/notes.txt", "docs/testing.rst"]),
        ({"include": ["**", "vendor/"]}, sorted([*READ, "vendor/six.py"])),
        ({"include": ".github/"}, [".github/ci.yml"]),
        ({"include": "*.lock"}, ["uv.lock"]),
        ({"include": "tests/*.json"}, ["tests/case.json"]),
        ({"include": "deploy/**"}, ["deploy/run"]),
        ({"include": "deploy/settings.yaml"}, ["deploy/settings.yaml"]),
    ],
)
def test_globs_overrule_the_rules(checkout, globs, expected):
    assert names_read(hd.Source(checkout, **globs)) == expected


@pytest.mark.parametrize("glob", ["*.svg", "*.pem", "absent/"])
def test_no_wildcard_gives_pictures_or_secrets(checkout, glob):
    with pytest.raises(hd.DataprepError, match="holds no data files that are read. Passed over: "):
        resolve(hd.Source(checkout, include=glob))


def test_globs_choose_among_tables_and_leave_the_test_split_out(tmp_path):
    write_files(tmp_path, dict.fromkeys(["en/train.jsonl", "en/test.jsonl", "fa/train.jsonl"], ROW))
    assert names_read(hd.Source(tmp_path, include="en/")) == names_read(hd.Source(tmp_path, skip="fa"))
    assert names_read(hd.Source(tmp_path, include="en/")) == ["en/train.jsonl"]
    with pytest.raises(hd.DataprepError, match="include takes globs"):
        hd.Source(tmp_path, include=[3])


def test_a_commands_globs_do_not_thin_its_benchmark(checkout, tmp_path):
    write_files(tmp_path / "benchmark", {"tests/a.jsonl": json.dumps({"text": READ["README.md"]})})
    values = {"data": [str(checkout)], "against": [str(tmp_path / "benchmark")], "include": ["*.md", "*.rst"]}
    run_command(JOBS["dedup"], values | {"skip": ["tests/"], "out": str(tmp_path / "out")})
    assert hd.convert(tmp_path / "out").dataset["source"][:] == ["docs/testing.rst"]


def test_a_recipe_takes_globs_and_notices_a_changed_gitignore(checkout, tmp_path):
    step = {"command": "convert", "data": "checkout", "include": "*.md", "skip": ["tests/"], "out": "out"}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"steps": {"rows": step}}))
    write_files(checkout, {"draft.md": "A draft."})
    for expected in (["README.md", "draft.md"], ["README.md"]):
        run_recipe(tmp_path / "recipe.yaml")
        assert hd.convert(tmp_path / "out").dataset["source"][:] == expected
        write_files(checkout, {".gitignore": "scratch/\ndraft.md"})


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ([], "holds no data files. Check the path"),
        ([".gitattributes"], "holds no data files. Check the path"),
        (["README.md", ".gitattributes"], "only a readme or a licence.*name README.md itself"),
        (["README.md", "rows.dat"], "whose names tell their format"),
    ],
)
def test_a_folder_with_nothing_to_read_gets_advice_that_fits(tmp_path, names, advice):
    for name in names:
        (tmp_path / name).write_text("Some words.")
    with pytest.raises(hd.DataprepError, match=advice):
        resolve(tmp_path)
