"""Reports, cards and the Hub."""
