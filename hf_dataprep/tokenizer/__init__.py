"""Opening, training and running tokenizers. A *spec* is the parsed content of a `tokenizer.json`.

Opening: `loading` takes any tokenizer argument, `formats` and `tekken` read single files, and `snapshots` spares later
jobs the import of transformers.
Training starts at `train`: `counting` fills a `chunk_table`, and `learning` merges its `pairs`.
Encoding starts at `text_encoder`: `bulk` chooses an engine, and ours is `fast_encoder`.
"""
