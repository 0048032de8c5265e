# Teach SmolLM2 to call tools. `chats` is a folder of chats with tools, in any mix of the forms that `pack` reads.
# The sizes suit twenty minutes on a CPU. They leave out chats whose tools alone take more than 1,024 tokens: to
# keep those, on a GPU, delete both `max-length` lines.
out: .
steps:
  converted:
    command: convert
    data: chats
  cleaned:
    command: clean
    data: ${converted}
  parts:
    command: split
    data: ${cleaned}
    test-share: 0.2
  unseen:  # chats that differ as wholes may still share a question and its call
    command: clean
    data: ${parts}:train
    exclude: ${parts}:test
  packs:
    command: pack
    data: ${unseen}
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    chat-template: tools
    max-length: 1024
  trained:
    command: train
    packs: ${packs}
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    batch-size: 1
    learning-rate: 0.0002
  measured:
    command: evaluate
    models:
      - HuggingFaceTB/SmolLM2-135M-Instruct
      - ${trained}
    text: ${parts}:test
    chat-template: tools  # so that the original model is shown the tools in the same way
    max-length: 1024
    generate: 50
    spare-tokens: 64
