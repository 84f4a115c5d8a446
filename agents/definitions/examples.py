"""The agents in examples/, which are offered as templates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@dataclass(frozen=True)
class Example:
    slug: str
    summary: str
    """The comment on the first line of the example's file."""
    definition: dict[str, Any]
    """The `definition` argument of `create_agent`. Its keys match the API field names."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])


def load_examples() -> dict[str, Example]:
    return {path.stem: _read_example(path) for path in sorted(EXAMPLES_DIRECTORY.glob("*.yaml"))}


def _read_example(path: Path) -> Example:
    text = path.read_text(encoding="utf-8")
    summary = text.partition("\n")[0].removeprefix("# ")
    return Example(path.stem, summary, YAML(typ="safe").load(text))
