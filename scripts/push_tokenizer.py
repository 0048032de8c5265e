"""Train a Mana tokenizer, measure it on a twentieth of the text, and push it to the Hub."""

import argparse

import hf_dataprep as hd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repo_id")
parser.add_argument("data", nargs="+")
parser.add_argument("--vocab-size", type=int, default=32768)
parser.add_argument("--public", action="store_true")
parser.add_argument("--dry-run", action="store_true", help="list the files, and send nothing")
arguments = parser.parse_args()
trained = hd.train_tokenizer(arguments.data, arguments.vocab_size, held_out=0.05)
print(hd.push(trained, arguments.repo_id, public=arguments.public, dry_run=arguments.dry_run))
