#!/usr/bin/env python
"""The `corral` command under Django's usual name."""

from corral.cli import main

if __name__ == "__main__":
    main()
