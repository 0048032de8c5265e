"""What every job shares: the scan of a corpus, filters, and results."""
