"""From what the user names as a source to the inputs that a job reads."""
