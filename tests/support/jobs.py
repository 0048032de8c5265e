"""Small runs of every job in the table that reads a corpus, for the tests of resuming and of Ray.

A job whose only required option is `data` needs no entry here.
"""

import shlex

from hf_dataprep.cli.command import flags_of
from hf_dataprep.pipeline.jobs import JOBS, Job
from tests.support.chats import byte_tokenizer
from tests.support.files import FIXTURES
from tests.support.tokenizers import tiny_mistral

EXAMPLES = {
    "select": "{0}raw.jsonl --target target.jsonl --count 90 --max-raw-words 4000",
    "fit-dsir": "--raw {0}raw.jsonl --target target.jsonl",
    "train-tokenizer": "{0}raw.jsonl --vocab-size 300 --held-out-share 0.1",
    "extend-vocab": "tokenizer --corpus {0}raw.jsonl --new-tokens 20",
    "evaluate": "model --text {0}raw.jsonl --max-bytes 2000 --window-bytes 100",
    "prune-vocab": shlex.quote(str(FIXTURES / "pruned-v1")) + " --corpus {0}raw.jsonl --vocab-size 257",
    "tokenize": "{0}raw.jsonl --tokenizer tokenizer",
    "pack": "{0}chats.jsonl --tokenizer tokenizer --max-length 512 {0}raw.jsonl --validation-share 0.1",
}

# As a contributor would add them to the table, but from outside the package.
EXAMPLE_JOBS = [
    Job("drop-short", "Remove short rows.", "tests.support.example_jobs:drop_short"),
    Job("drop-copies", "Remove exact copies.", "tests.support.example_jobs:drop_copies"),
]


def add_example_jobs():
    JOBS.update({job.name: job for job in EXAMPLE_JOBS})


def save_example_model(folder):
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained(folder)
    tiny_mistral(len(tokenizer)).save_pretrained(folder)


def corpus_jobs():
    """The names of the jobs that read rows and write a folder."""
    jobs = [*JOBS.values(), *EXAMPLE_JOBS]
    flags = {job.name: flags_of(job) for job in jobs}
    return [name for name, own in flags.items() if "work_dir" in own and "format" in own]


def command_line(name, source_folder=""):
    return f"{name} {EXAMPLES.get(name, '{0}raw.jsonl').format(source_folder)} --on-error skip"
