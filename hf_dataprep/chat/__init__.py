"""Packing chats: messages, templates, media, bin packing, the builder and the collator."""
