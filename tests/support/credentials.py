"""Secrets that open nothing. They are made when a test runs, so that no scanner takes them for a leak."""

import random
import string

_LETTERS = string.ascii_letters + string.digits


def _noise(length, letters=_LETTERS):
    return "".join(random.Random(length).choices(letters, k=length))


def private_key(line_end="\n"):
    label = " ".join(["RSA", "PRIVATE", "KEY"])
    body = _noise(300)
    lines = [body[start : start + 64] for start in range(0, len(body), 64)]
    return line_end.join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----"])


def tokens():
    """By what a message calls each."""
    parts = {
        "a Hugging Face token": ["hf", "_", _noise(34, string.ascii_letters)],
        "a GitHub token": ["ghp", "_", _noise(36)],
        "a GitLab token": ["glpat", "-", _noise(20)],
        "an AWS access key": ["AK", "IA", _noise(16, string.ascii_uppercase)],
        "a Google key or token": ["AI", "za", _noise(35)],
        "an OpenAI or Anthropic key": ["sk", "-proj-", _noise(60)],
        "a Slack token": ["xox", "b-", _noise(12, string.digits), "-", _noise(24)],
        "a Stripe key": ["sk", "_live_", _noise(25)],
        "a Perplexity, NVIDIA or Replicate key": ["r8", "_", _noise(37)],
        "a Databricks, DigitalOcean or Docker token": ["da", "pi", _noise(32, "0123456789abcdef")],
        "a Telegram bot's token": [_noise(9, string.digits), ":A", "A", _noise(33)],
        "a JSON web token": ["ey", "J", _noise(17), ".ey", "J", _noise(30), ".", _noise(43)],
    }
    return {kind: "".join(pieces) for kind, pieces in parts.items()}
