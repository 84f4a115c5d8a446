"""Code block readers for the docs. tests/test_manual.py scans the tests for calls to them."""

import json
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOC_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
CODE_BLOCK_PATTERN = re.compile(r"^ *(`{3,}|~{3,})(.*?)\n(.*?)^ *\1", re.DOTALL | re.MULTILINE)


def list_blocks(page):
    """Return the language and text of each fenced code block in `page`."""
    return [block[1:] for block in CODE_BLOCK_PATTERN.findall((ROOT / page).read_text())]


def read_examples(page, language):
    """Return every code block of `page` in `language`. The caller must execute all of them."""
    return [text for block_language, text in list_blocks(page) if block_language == language]


def read_example(page, substring):
    """Return the only code block of `page` that contains `substring`."""
    [example] = [text for _, text in list_blocks(page) if substring in text]
    return example


def split_commands(example):
    """Return the arguments of the `corral` command on each line of `example`."""
    lines = [shlex.split(line, comments=True) for line in example.splitlines()]
    assert {argv[0] for argv in lines} == {"corral"}
    return [argv[1:] for argv in lines]


def read_request(example):
    """Return the path and the JSON body of the POST request in `example`."""
    request_line, _, body = example.partition("\n")
    return request_line.removeprefix("POST "), json.loads(body)
