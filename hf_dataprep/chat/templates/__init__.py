"""From a chat to ids and labels."""
