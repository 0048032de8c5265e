# Teach SmolLM2 to write US statutes. The sizes suit a few minutes on a CPU.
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
  extended:  # only to see what new tokens would save. No later step uses it
    command: extend-vocab
    base: HuggingFaceTB/SmolLM2-135M
    corpus: ${picked}
    new-tokens: 2000
    held-out: target.jsonl
  packs:
    command: pack
    data: ${picked}
    replay: english.jsonl
    replay-share: 0.2
    tokenizer: HuggingFaceTB/SmolLM2-135M
    max-length: 256
    validation-share: 0.01
  trained:
    command: train
    packs: ${packs}
    model: HuggingFaceTB/SmolLM2-135M
    steps: 40
    batch-size: 2
    learning-rate: 0.0002
    validation-packs: 8
  measured:
    command: evaluate
    models:
      - HuggingFaceTB/SmolLM2-135M
      - ${trained}
    text:
      - held-out.jsonl
      - control.jsonl
    max-bytes: 16000
  published:
    command: push
    folder: ${trained}
    repo-id: me/smollm2-law
