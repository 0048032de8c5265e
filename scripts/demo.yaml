# `make demo` runs this beside the files of scripts/messy_sample.py, and a tiny model that has read only English.
out: .
steps:
  cleaned:
    command: clean
    data: crawl.jsonl
    like: target.jsonl
    exclude: [held-out.jsonl, control.jsonl]
  picked:
    command: select
    raw: ${cleaned}
    target: target.jsonl
    count: 350
  extended:
    command: extend-vocab
    base: base
    corpus: ${picked}
    new-tokens: 256
    held-out: target.jsonl
    control: english.jsonl
    resize-model: true
    calibration-tokens: 8000
  packs:
    command: pack
    data: ${picked}
    replay: english.jsonl
    tokenizer: ${extended}
    max-length: 128
    validation-share: 0.03
  trained:
    command: train
    packs: ${packs}
    model: ${extended}
    batch-size: 4
    learning-rate: 0.002
  measured:
    command: evaluate
    models:
      - base
      - ${trained}
    text:
      - held-out.jsonl
      - control.jsonl
    window-bytes: 250
    max-bytes: 40000
  published:
    command: push
    folder: ${trained}
    repo-id: your-name/tiny-python
    dry-run: true
