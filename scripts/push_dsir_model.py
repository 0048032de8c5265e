"""Fit a DSIR model on a target, and push it to the Hub."""

import argparse

import hf_dataprep as hd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repo_id")
parser.add_argument("target", nargs="+")
parser.add_argument("--raw", nargs="+", help="without it, whoever loads the model fits their own corpus")
parser.add_argument("--public", action="store_true")
arguments = parser.parse_args()
print(hd.push(hd.fit_dsir(arguments.target, arguments.raw), arguments.repo_id, public=arguments.public))
