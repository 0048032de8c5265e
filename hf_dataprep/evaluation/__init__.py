"""`evaluate`: bits a byte of causal models, whatever their tokenizers."""
