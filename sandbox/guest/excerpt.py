"""The head and tail of a text of unbounded length."""

from typing import NamedTuple

MAX_LENGTH = 64 * 2**10
HALF_LENGTH = MAX_LENGTH // 2


class Excerpt(NamedTuple):
    text: str = ""
    """The whole text or, past MAX_LENGTH, its head followed directly by its tail."""
    length: int = 0
    """The character count of the whole text."""

    def append(self, text: str, length: int = 0) -> "Excerpt":
        """Return this excerpt plus `text`, which may be the excerpt of `length` characters."""
        joined = self.text + text
        if len(joined) > MAX_LENGTH:
            joined = joined[:HALF_LENGTH] + joined[-HALF_LENGTH:]
        return Excerpt(joined, self.length + (length or len(text)))

    def render(self, offset: int = 0) -> str:
        """Return the text from `offset` on, with a marker in place of omitted characters."""
        omitted_count = self.length - len(self.text)
        tail_offset = self.length - HALF_LENGTH
        if not omitted_count or offset >= tail_offset:
            return self.text[offset - omitted_count :]
        marker = f"\n[... {tail_offset - max(offset, HALF_LENGTH):,} characters omitted ...]\n"
        return self.text[offset:HALF_LENGTH] + marker + self.text[HALF_LENGTH:]
