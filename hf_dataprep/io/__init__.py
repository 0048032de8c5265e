"""Storage, sources and formats: from what the user names to rows, and from files to a folder.

Start at `resolve.py`, which turns a source into inputs. `finding.py` finds their files, `folders.py` chooses among a
folder's, `formats/` reads them, and `extraction/` gives a document's text. `writing.py` writes every output, and
`guard.py` says where it may.
"""
