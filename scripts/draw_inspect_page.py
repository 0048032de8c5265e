"""Renews docs/inspect.png: the page for `clean` on the files of Python's own library that the demo reads.

Usage: python scripts/draw_inspect_page.py   (it needs Chromium)
"""

import os
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from demo import clean_other_modules
from PIL import Image

import hf_dataprep as hd

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "inspect.png"
CHROMIUM_FLAGS = """
    headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync
    user-data-dir=profile hide-scrollbars window-size=1366,768 screenshot=page.png
"""


def main():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        clean_other_modules().save("cleaned")
        page = hd.inspect("cleaned").save_html("page.html")

        flags = [f"--{flag}" for flag in CHROMIUM_FLAGS.split()]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        subprocess.run(["chromium", *flags, f"{page.absolute().as_uri()}#Duplicates"], check=True, capture_output=True)
        Image.open("page.png").convert("RGB").quantize(dither=Image.Dither.NONE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
