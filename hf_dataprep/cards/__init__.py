"""The frame that all cards share, and their plots."""
