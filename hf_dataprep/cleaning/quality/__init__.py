"""Tells junk from text: by rules that hold anywhere, and by limits that a sample sets."""
