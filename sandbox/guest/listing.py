"""Patches `os.listdir` and `os.scandir` to return entries sorted by name.

The kernel's order depends on creation order, which differs for restored files. A program that
iterates over a directory would otherwise diverge on resume.
"""

import os
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

_listdir, _scandir = os.listdir, os.scandir


class SortedScan(Iterator["os.DirEntry[Any]"]):
    def __init__(self, path: Any = ".") -> None:
        with _scandir(path) as entries:
            self._entries = iter(sorted(entries, key=attrgetter("name")))

    def __next__(self) -> "os.DirEntry[Any]":
        return next(self._entries)

    def __enter__(self) -> "SortedScan":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def sort_listings() -> None:
    vars(os).update(listdir=lambda path=".": sorted(_listdir(path)), scandir=SortedScan)
    os.supports_fd.update({os.listdir, os.scandir})
