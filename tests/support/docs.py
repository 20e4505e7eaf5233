"""Parsers for the examples in the documentation."""

import re
import shlex


def find_code_blocks(page, language):
    """Return the text of each fenced block of `language` in the Markdown file `page`."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def find_command_arguments(page):
    """Yield the arguments of each `yolore` command in `page`, with its shell variables expanded."""
    for block in find_code_blocks(page, "sh"):
        for name, value in re.findall(r'^(\w+)="(.*)"$', block, re.M):
            block = block.replace(f"${name}", value)
        for line in block.splitlines():
            if line.startswith("yolore "):
                yield shlex.split(line, comments=True)[1:]
