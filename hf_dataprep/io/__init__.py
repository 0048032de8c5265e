"""Sources in, finished folders out."""
