"""Opening, training and running tokenizers."""
