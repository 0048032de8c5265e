"""Byte-level BPE: training, the Mana tokenizer, file formats, bulk encoding and vocabulary extension.

The files listed in `mana_folder.REMOTE_CODE` are copied into saved tokenizers. They import one another relatively, and
reach the rest of the package only through `for_saved_code.py`, inside `try`.
"""
