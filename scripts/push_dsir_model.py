"""Fit a DSIR model on a target, and push it to the Hub."""

import argparse

import hf_dataprep as hd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repo_id")
parser.add_argument("target", nargs="+")
parser.add_argument("--raw", nargs="+", help="without it, whoever loads the model fits their own corpus")
parser.add_argument("--public", action="store_true")
parser.add_argument("--dry-run", action="store_true", help="list the files, and send nothing")
arguments = parser.parse_args()
fitted = hd.fit_dsir(arguments.target, arguments.raw)
print(hd.push(fitted, arguments.repo_id, public=arguments.public, dry_run=arguments.dry_run))
