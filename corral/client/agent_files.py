"""YAML serialization of agents: one document per agent, with the API's field names."""

import io
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scalarstring import LiteralScalarString

from corral.client.errors import ClientError

MAX_DEPTH = 20
JSON_SCALARS = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
NULL_TAG = "tag:yaml.org,2002:null"


@dataclass
class AgentFile:
    """One agent's `fields`, and the line number of each in the file `name`."""

    name: str
    fields: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    """Line numbers keyed by field path, such as `events.2`. The key "" is the document start."""

    def format_error(self, path: str, message: str) -> str:
        known_path = path
        while known_path not in self.lines:
            known_path = known_path.rpartition(".")[0]
        return f"{self.name}, line {self.lines[known_path]}: {f'{path}: ' if path else ''}{message}"


def read_agents(name: str, content: bytes) -> list[AgentFile]:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        documents = list(yaml.compose_all(io.BytesIO(content)))
    except MaxDepthExceededError:
        raise ClientError(f"{name}: The YAML is nested too deeply.") from None
    except MarkedYAMLError as error:
        raise ClientError(_format_syntax_error(name, content, error)) from None
    except ReaderError as error:
        cause = "has a control character" if error.encoding == "unicode" else "is not UTF-8"
        line = content[: error.position].count(b"\n") + 1
        raise ClientError(
            f"{name}, line {line}: The file {cause}. Save it as UTF-8 text."
        ) from None
    except ValueError, OverflowError, AssertionError:
        raise ClientError(f"{name}: The file is not valid YAML.") from None
    if agents := [_read_agent(name, node) for node in documents if node.tag != NULL_TAG]:
        return agents
    raise ClientError(f"{name}: There is no agent in this file.")


def serialize_agents(agents: Iterable[dict[str, Any]]) -> str:
    """Return YAML that `read_agents` parses back to exactly `agents`."""
    return "---\n".join(
        "".join(_serialize_field(name, value) for name, value in agent.items()) for agent in agents
    )


def _read_agent(name: str, document: Node) -> AgentFile:
    agent = AgentFile(name, lines={"": document.start_mark.line + 1})
    if not isinstance(document, MappingNode):
        raise ClientError(
            agent.format_error("", "Expected agent fields, such as `name: Reviewer`.")
        )
    fields = _read_node(agent, document, (), set())
    agent.fields = {name: value for name, value in fields.items() if value is not None}
    return agent


def _read_node(agent: AgentFile, node: Node, path: tuple[str, ...], seen: set[int]) -> Any:
    dotted_path = ".".join(path)
    if id(node) in seen:
        raise ClientError(
            agent.format_error(dotted_path, "Aliases are not supported. Repeat the value.")
        )
    if not str(node.tag).startswith("tag:yaml.org,2002:"):
        raise ClientError(
            agent.format_error(dotted_path, "Put a value that starts with ! in quotes.")
        )
    seen.add(id(node))
    if isinstance(node, ScalarNode):
        return _read_scalar(node, is_nested=len(path) > 1)

    is_mapping = isinstance(node, MappingNode)
    children: dict[str, Any] = {}
    for index, item in enumerate(node.value):
        key_node, value = item if is_mapping else (item, item)
        if is_mapping and not isinstance(key_node, ScalarNode):
            raise ClientError(
                agent.format_error(dotted_path, "Put a value that starts with { in quotes.")
            )
        key = key_node.value if is_mapping else str(index)
        child_path = (*path, key)
        agent.lines[".".join(child_path)] = key_node.start_mark.line + 1
        if key in children:
            raise ClientError(agent.format_error(".".join(child_path), "Duplicate key."))
        children[key] = _read_node(agent, value, child_path, seen)
    return children if is_mapping else list(children.values())


def _read_scalar(node: ScalarNode, *, is_nested: bool) -> Any:
    """Return the value of `node`, converting only null and unquoted nested JSON scalars.

    The API converts top-level fields, so `name: 1.10` and dates remain strings.
    """
    if node.tag == NULL_TAG:
        return None
    if is_nested and not node.style and JSON_SCALARS.fullmatch(node.value):
        return json.loads(node.value)
    return node.value


def _format_syntax_error(name: str, content: bytes, error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        hint = " Indent with spaces, not tabs."
    elif "'`'" in problem:
        hint = " Remove the ``` lines around it."
    elif re.search(b"(?m)(^ *|:)\xc2\xa0", content):
        hint = " The file contains no-break spaces. Replace them with ordinary spaces."
    elif "alias" in f"{error.context} {problem}" or "cannot start any token" in problem:
        hint = " Put a value that starts with * or @, such as a schedule, in quotes."
    elif "mapping values are not allowed" in problem:
        hint = " Put text that has a colon in quotes, or indent it under `|`."
    else:
        hint = ""
    mark = error.problem_mark
    return (
        f"{name}, line {mark.line + 1}, column {mark.column + 1}: Invalid YAML ({problem}).{hint}"
    )


def _serialize_field(name: str, value: Any) -> str:
    """Serialize one field, falling back to double quotes if `value` would not round-trip."""
    is_multiline = isinstance(value, str) and "\n" in value
    text = _dump_yaml({name: LiteralScalarString(value) if is_multiline else value})
    with suppress(ClientError):
        if read_agents("", f"{text}next:\n".encode())[0].fields == {name: value}:
            return text
    return _dump_yaml({name: value}, style='"')


def _dump_yaml(data: dict[str, Any], style: str | None = None) -> str:
    yaml: Any = YAML()
    text = io.StringIO()
    yaml.width, yaml.default_style = 2**30, style
    yaml.indent(sequence=4, offset=2)
    yaml.dump(data, text)
    # Remove the document end marker (`...`), which would exclude subsequent fields.
    return re.sub(r"(?<=\n)\.\.\.\n\Z", "", text.getvalue())
