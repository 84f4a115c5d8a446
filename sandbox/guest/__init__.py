"""The code that runs inside the container. Standard library only, Python 3.10 or later.

The worker sends these modules over the channel at boot, under another package name, so they must
use relative imports. The worker trusts none of their messages.
"""
