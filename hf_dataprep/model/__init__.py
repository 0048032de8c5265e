"""Opening, resizing, training, evaluating and saving models."""
