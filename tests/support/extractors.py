"""Extractors that do what a file tells them to. Worker processes import this."""

import os
import re
import signal
import sys
import time
from pathlib import Path


def note(content):
    """A page starts with the file in which to note that it was extracted."""
    file, _, text = content.decode().partition(" ")
    with open(file, "a") as notes:
        notes.write(f"{text}\n")
    return text


def obey(content):
    order, _, detail = content.decode().partition(" ")
    print("a parser may print")
    if order == "hang":
        re.fullmatch(r"(a+)+b", "a" * 100)  # with the GIL held
    elif order == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    elif order == "interrupt":
        os.kill(os.getpid(), signal.SIGINT)
    elif order == "raise":
        raise ValueError(detail)
    elif order == "modules":
        return " ".join(sys.modules)
    elif order == "meet":  # it ends only when a second process is at work too
        (Path(detail.strip()) / str(os.getpid())).touch()
        while len(os.listdir(detail.strip())) < 2:
            time.sleep(0.01)
    return f"{content.decode().strip()} in {os.getpid()}"
