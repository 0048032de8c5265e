"""File formats: from bytes to blocks of rows."""
