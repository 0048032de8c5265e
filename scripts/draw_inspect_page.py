"""Renews docs/inspect.png: the page for `clean` on this project's docs and source, beside an earlier release's docs.

Usage: python scripts/draw_inspect_page.py   (it needs git and Chromium)
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image

import hf_dataprep as hd

ROOT = Path(__file__).resolve().parents[1]
EARLIER_RELEASE = "47ebd10"
CHROMIUM_FLAGS = """
    headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync
    user-data-dir=profile hide-scrollbars window-size=1366,768 screenshot=page.png
"""


def write_project(folder):
    shutil.copytree(ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns("*.png", "*.svg"))
    shutil.copytree(ROOT / "hf_dataprep" / "cleaning", folder / "src", ignore=shutil.ignore_patterns("__*", "*.jinja"))
    archive = Path("earlier.zip").absolute()
    subprocess.run(["git", "archive", f"--output={archive}", f"{EARLIER_RELEASE}:docs", "*.md"], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder / "old-docs")


def main():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_project(Path("project"))
        hd.clean(hd.Source("project", skip="reference.md"), passage_length=700).save("cleaned")
        page = hd.inspect("cleaned").save_html("page.html")

        flags = [f"--{flag}" for flag in CHROMIUM_FLAGS.split()]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        subprocess.run(["chromium", *flags, f"{page.absolute().as_uri()}#Duplicates"], check=True, capture_output=True)
        Image.open("page.png").convert("RGB").quantize(dither=Image.Dither.NONE).save(
            ROOT / "docs" / "inspect.png", optimize=True
        )


if __name__ == "__main__":
    main()
