# Teach SmolLM2 to write Persian news. The sizes suit half an hour on a CPU.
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
    count: 600
  extended:
    command: extend-vocab
    base: HuggingFaceTB/SmolLM2-135M
    corpus: ${picked}
    new-tokens: 2000
    held-out: target.jsonl
    resize-model: true
    calibration-tokens: 10000
  packs:
    command: pack
    data: ${picked}
    replay: english.jsonl
    replay-share: 0.2
    tokenizer: ${extended}
    max-length: 256
    validation-share: 0.01
  trained:
    command: train
    packs: ${packs}
    model: ${extended}
    steps: 256
    batch-size: 2
    learning-rate: 0.0003
    validation-packs: 8
  measured:
    command: evaluate
    models:
      - HuggingFaceTB/SmolLM2-135M
      - ${trained}
    text:
      - held-out.jsonl
      - control.jsonl
    max-bytes: 60000
  published:
    command: push
    folder: ${trained}
    repo-id: me/smollm2-persian
