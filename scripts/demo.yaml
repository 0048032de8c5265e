# `make demo` runs this beside a sample that scripts/sample.py writes.
out: .
steps:
  picked:
    command: select
    raw: corpus.jsonl
    target: target.jsonl
    count: 200
    save-model: dsir
  mana:
    command: train-tokenizer
    data: corpus.jsonl
    vocab-size: 2048
    held-out: target.jsonl
  extended:
    command: extend-vocab
    base: ${mana}
    corpus: ${picked}
    new-tokens: 256
    held-out: target.jsonl
  packs:
    command: pack
    data: chats.jsonl
    tokenizer: ${extended}
    max-length: 512
  meaning:
    command: meaning
    size: 2000
  publish:
    command: push
    folder: ${packs}
    repo-id: your-name/docstring-chats
    dry-run: true
