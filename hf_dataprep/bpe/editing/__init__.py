"""Opening a tokenizer to change it, saving the result, and changing its model to match."""
