# Teach SmolLM2 a language that it hardly knows. `hf-dataprep run language.yaml` needs three files beside this one:
#   sample.jsonl   some hundreds of documents of the kind that you want
#   crawl.jsonl    a large corpus, of which only a part need be such text
#   general.jsonl  text like the model's old training data, so that it forgets less
out: .
steps:
  parts:
    command: split
    data: sample.jsonl
  general-parts:
    command: split
    data: general.jsonl
  cleaned:
    command: clean
    data: crawl.jsonl
    exclude:
      - ${parts}:test
      - ${general-parts}:test
  picked:
    command: select
    raw: ${cleaned}
    target: ${parts}:train
  extended:
    command: extend-vocab
    base: HuggingFaceTB/SmolLM2-135M
    corpus: ${picked}
    new-tokens: 2000
    resize-model: true
  packs:
    command: pack
    data:
      - ${parts}:train
      - ${picked}
    replay: ${general-parts}:train
    tokenizer: ${extended}
    max-length: 512
  trained:
    command: train
    packs: ${packs}
    model: ${extended}
    batch-size: 2
    learning-rate: 0.0003
  measured:
    command: evaluate
    models:
      - HuggingFaceTB/SmolLM2-135M
      - ${trained}
    text:
      - ${parts}:test
      - ${general-parts}:test
  published:
    command: push
    folder: ${trained}
    repo-id: me/my-language  # replace `me` with your name on the Hub
