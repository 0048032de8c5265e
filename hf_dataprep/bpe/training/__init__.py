"""Training a tokenizer. Saved tokenizers import `train_tokenizer` from here."""


def __getattr__(name: str) -> object:
    # On first use, so that importing a small module of this package does not load the whole job.
    if name != "train_tokenizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from hf_dataprep.bpe.training.job import train_tokenizer

    return train_tokenizer
