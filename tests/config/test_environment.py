import stat
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from config.environment import read_variables, write_variables
from tests.support.stack import build_clean_env

names = st.from_regex(r"[A-Z][A-Z_]{0,8}", fullmatch=True)
values = st.text(st.characters(codec="utf-8", exclude_characters="\0\r"))


def evaluate_with_loaded_environment(expression, **variables):
    code = f"from config.environment import *; load_environment(); print({expression})"
    env = build_clean_env(**variables)
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.dictionaries(names, values))
def test_variables_file_round_trips_with_mode_0600(tmp_path_factory, variables):
    path = tmp_path_factory.getbasetemp() / "variables.env"

    write_variables(path, variables)

    assert read_variables(path) == variables
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_precedence_is_environment_then_stack_file_then_keys_file(tmp_path):
    write_variables(tmp_path / "keys.env", {"ONE": "kept", "TWO": "kept", "THREE": "kept"})
    write_variables(tmp_path / "stack.env", {"ONE": "stack", "TWO": "stack"})

    output = evaluate_with_loaded_environment(
        "*map(os.getenv, ['ONE', 'TWO', 'THREE'])", CORRAL_DATA_DIR=tmp_path, ONE="given"
    )

    assert output == "given stack kept"


def test_default_data_directory_is_under_home_and_is_not_created(tmp_path):
    output = evaluate_with_loaded_environment("get_data_dir()", HOME=tmp_path, XDG_DATA_HOME="")

    assert output == f"{tmp_path}/.local/share/corral"
    assert not list(tmp_path.iterdir())


def test_a_variables_file_is_read_and_rewritten_under_an_ascii_locale(tmp_path):
    path = tmp_path / "stack.env"
    write_variables(path, {"CORRAL_DATA_DIR": "/home/zoé"})
    script = (
        "import pathlib, sys; from config.environment import read_variables, write_variables; "
        "path = pathlib.Path(sys.argv[1]); write_variables(path, read_variables(path))"
    )
    env = build_clean_env(LC_ALL="C", PYTHONUTF8=0, PYTHONCOERCECLOCALE=0)

    subprocess.run([sys.executable, "-c", script, path], env=env, check=True)

    assert read_variables(path) == {"CORRAL_DATA_DIR": "/home/zoé"}
