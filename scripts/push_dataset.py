"""Push the folder that select, tokenize, meaning or pack wrote, after checking that `datasets` opens it."""

import argparse

from datasets import load_dataset

import hf_dataprep as hd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repo_id")
parser.add_argument("folder")
parser.add_argument("--license", help="that of the data it was made from")
parser.add_argument("--public", action="store_true")
parser.add_argument("--dry-run", action="store_true", help="list the files, and send nothing")
arguments = parser.parse_args()
print(load_dataset(arguments.folder, streaming=True))
print(
    hd.push(
        arguments.folder,
        arguments.repo_id,
        public=arguments.public,
        dry_run=arguments.dry_run,
        license=arguments.license,
    )
)
