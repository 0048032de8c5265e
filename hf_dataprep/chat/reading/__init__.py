"""From a row, in any of the usual forms, to a chat."""
