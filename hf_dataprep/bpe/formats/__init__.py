"""Tokenizer files. Saved tokenizers import `read_spec` and `write_spec` from here."""

from hf_dataprep.bpe.formats.exporting import write_spec as write_spec
from hf_dataprep.bpe.formats.files import read_spec as read_spec
