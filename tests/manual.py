"""Read the code in the manual's pages."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent

_BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    """``(language, code, whether to run it)``. A comment before a block keeps it from running."""
    return [(kind, code, not skip) for skip, kind, code in _BLOCK.findall(page.read_text())]


def commands(code):
    """The arguments of each ``unspur`` line. The others install or test, as CI itself does."""
    lines = (line.strip() for line in code.replace("\\\n", " ").splitlines())
    ours = (line for line in lines if re.match(r"(\.venv/bin/)?unspur ", line))
    return [shlex.split(line, comments=True)[1:] for line in ours]
