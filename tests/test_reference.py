"""docs/reference.md is generated, and must follow the declarations."""

import re

import hf_dataprep as hd
from hf_dataprep.cli.command import flags_of
from hf_dataprep.pipeline.jobs import JOBS
from scripts import render_reference

PAGE = render_reference.PAGE.read_text(encoding="utf-8")


def test_the_page_is_up_to_date():
    assert render_reference.render() == PAGE, "Run `make docs`, and commit docs/reference.md."


def test_it_has_every_public_name():
    assert [name for name in hd.__all__ if f"\nhd.{name}(" not in PAGE] == []


def test_it_has_the_members_and_report_keys_of_results():
    evaluate = PAGE.partition("\n### evaluate\n")[2].partition("\n### ")[0]
    assert "`examples(count=3)`" in evaluate and "`seen_in_training[model][text]`" in evaluate


def test_the_pages_that_docstrings_name_exist():
    named = set(re.findall(r"docs/(\w+\.md)", PAGE))
    assert named <= {page.name for page in render_reference.PAGE.parent.iterdir()}


def test_each_commands_section_has_all_its_flags():
    sections = {section.partition("\n")[0]: section for section in PAGE.split("\n### ")}
    for job in JOBS.values():
        options = [one for one in flags_of(job).values() if not (one.option.is_argument or one.option.is_hidden)]
        listed = set(re.findall(r"--[\w-]+", sections[job.name]))
        assert {one.flags[0] for one in options} <= listed, job.name
