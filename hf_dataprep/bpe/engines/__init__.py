"""Encoding many texts at once. Saved tokenizers import `BulkEncoder` from here."""

from hf_dataprep.bpe.engines.bulk import BulkEncoder as BulkEncoder
