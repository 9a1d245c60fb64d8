"""The pages of today's manual, the programs of the releases' manuals, and the code blocks in either."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUALS = Path(__file__).with_name("manuals")
"""Copied from each release, and never edited."""
RELEASED = sorted(MANUALS.glob("*.md"))


def blocks(pages, language):
    """In their order. A block that several pages have is given once."""
    pattern = re.compile(rf"^```(?:{language})\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return list(dict.fromkeys(block for page in pages for block in pattern.findall(page.read_text())))
