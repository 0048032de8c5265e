"""From a row, in any of the usual forms, to a `Chat`. `messages.read_chat` is the way in."""
