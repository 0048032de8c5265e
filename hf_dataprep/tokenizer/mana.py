"""The package's Mana tokenizer."""

from hf_dataprep.remote.tokenization_mana import ManaTokenizer as ManaTokenizer
