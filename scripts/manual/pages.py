"""The repository's Markdown, read as GitHub reads it."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PARSER = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


class Page:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.blocks: list[Block] = []
        self.links: list[str] = []
        self.spans: list[str] = []
        self.anchors: set[str] = set()
        repeats: Counter[str] = Counter()
        previous = ""
        for token in PARSER.parse(text):
            if token.type in ("fence", "code_block") and token.map:
                self.blocks.append(Block(name, token.map[0] + 1, token.info, token.content))
            parts = token.children or []
            self.links += [str(url) for it in parts if (url := it.attrGet("href"))]
            self.links += [str(url) for it in parts if (url := it.attrGet("src"))]
            self.spans += [it.content for it in parts if it.type == "code_inline"]
            if previous == "heading_open":
                title = "".join(it.content for it in parts)
                slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                self.anchors.add(f"{slug}-{repeats[slug]}" if repeats[slug] else slug)
                repeats[slug] += 1
            previous = token.type

    def __str__(self) -> str:
        return self.name


def _read_all() -> dict[str, Page]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    present = sorted(name for name in names if (ROOT / name).is_file())
    return {name: Page(name, (ROOT / name).read_text("utf-8")) for name in present}


PAGES = _read_all()
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
