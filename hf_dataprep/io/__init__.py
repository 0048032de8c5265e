"""Storage, sources and formats: from what the user names to rows, and from files to a folder."""
