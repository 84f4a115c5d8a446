import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from corral.client.agent_files import read_agents, serialize_agents
from corral.client.errors import ClientError
from corral.client.files import read_input

VALID_YAML = """\
name: Café critic
tools:
  world: allow
events: [document.published]
prompt: |
  Review it.
    Be kind.
"""
EXPECTED_FIELDS = {
    "name": "Café critic",
    "tools": {"world": "allow"},
    "events": ["document.published"],
    "prompt": "Review it.\n  Be kind.\n",
}


def parse_agent_fields(content):
    return [agent.fields for agent in read_agents("a.yaml", content)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=ascii)
def test_agent_file_parsing_is_independent_of_encoding_and_newlines(encoding, newline):
    assert parse_agent_fields(VALID_YAML.replace("\n", newline).encode(encoding)) == [
        EXPECTED_FIELDS
    ]


@pytest.mark.parametrize("text", ["2027-01-04", "1.10", "007", "no", "true", "12:30", "1e3", "="])
def test_unquoted_scalar_remains_string(text):
    assert parse_agent_fields(f"name: {text}\ntools: {{world: off}}".encode()) == [
        {"name": text, "tools": {"world": "off"}}
    ]


def test_empty_values_and_documents_are_skipped():
    assert parse_agent_fields(b"---\nname: A\nschedule:\n---\n# Nothing yet\n---\nname: B\n") == [
        {"name": "A"},
        {"name": "B"},
    ]


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "no agent"),
        (b"- name: A", "line 1: Expected agent fields"),
        (b"name: A\nname: B", "line 2: name: Duplicate key"),
        (b"name: A\nschedule: */5 * * * *", "line 2, .* in quotes"),
        (b"name: A\nschedule: * * * * *", "line 2, .* in quotes"),
        (b"name: A\nschedule: @daily", "line 2, .* in quotes"),
        (b"name: A\nprompt: Note: be kind", "line 2, .* colon in quotes"),
        (b"name: A\nprompt: !important", "line 2: prompt: .* in quotes"),
        (b"name: A\nprompt: {{text}}", "line 2: prompt: .* in quotes"),
        (b"tools:\n\tworld: allow", "line 2, .* not tabs"),
        (b"name: A\nprompt: Caf\xe9 au lait", "line 2: The file is not UTF-8"),
        (b"```yaml\nname: A\n```", "line 1, .* Remove the ```"),
        (b"name:\xc2\xa0A\nprompt: Go.", "no-break spaces"),
        (b"name: A\x00", "line 1: The file has a control character"),
        (b"a: &a [x]\nb: [*a, *a]", "line .*Aliases"),
        (b"a: " + b"[" * 30 + b"]" * 30, "nested too deeply"),
        (b"a: " + b"[" * 100_000, "nested too deeply"),
        (b"%YAML 1.7\n---\nname: A", "not valid YAML"),
    ],
    ids=range(18),
)
def test_parse_error_reports_line_and_cause(content, expected_error):
    with pytest.raises(ClientError, match=f"^a.yaml.*{expected_error}"):
        parse_agent_fields(content)


EDGE_CASE_STRINGS = st.lists(
    st.sampled_from([*"\n\n\n \t\r#:-'\"|é\x85\u2028\ufeff\x1b😀a1~", "...", "---", "null"]),
    max_size=8,
).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(EDGE_CASE_STRINGS | st.text(), st.lists(EDGE_CASE_STRINGS, max_size=2))
@example("Keep the blank lines.\n\n\n", ["1", "true", "\x85"])
def test_agent_serialization_round_trips(text, events):
    agents = [{"name": text, "events": events, "prompt": text}, {"code": text}]

    assert parse_agent_fields(serialize_agents(agents).encode()) == agents


def test_multiline_value_is_serialized_as_literal_block():
    assert serialize_agents([EXPECTED_FIELDS]) == VALID_YAML.replace(
        " [document.published]", "\n  - document.published"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_file_parsing_is_independent_of_encoding(encoding, tmp_path):
    (tmp_path / "input.json").write_bytes('{\r\n"text": "café"}\r\n'.encode(encoding))

    assert read_input(f"@{tmp_path}/input.json") == {"text": "café"}


@pytest.mark.parametrize(
    ("argument", "expected_error"),
    [("hello", "double quotes"), ("@nothing.json", "No such file"), ("[" * 100_000, "100 levels")],
    ids=range(3),
)
def test_invalid_input_error_states_cause_or_remedy(argument, expected_error):
    with pytest.raises(ClientError, match=expected_error):
        read_input(argument)
