"""Putting sequences of ids into packs. It knows nothing of chats."""
