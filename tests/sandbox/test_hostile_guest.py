"""The program can write anything to its pipe to the supervisor."""

import json

import pytest

from sandbox import SandboxViolationError
from sandbox.guest import wire

CALL = {"type": "call", "path": "0", "kind": "k", "name": "n", "request": {}}


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (CALL | {"path": "00"}, "malformed call path"),
        (CALL | {"request": []}, "request is missing, too long or of the wrong"),
        (CALL | {"request": {"text": "x" * 9 * 2**20}}, "frame over the limit"),
        (CALL | {"request": {"number": float("nan")}}, "invalid message"),
        ({"type": "finished", "result": "x" * 2**21}, "limit of 1 MB"),
        ({"type": "exited", "cause": "external", "exit_code": 0}, "invalid message"),
        ({"type": "saved"}, "invalid message"),
        ({"type": "fetch", "digests": []}, "invalid message"),
        ([], "invalid message"),
    ],
    ids=range(9),
)
def test_forged_message_raises_violation(launch_program, message, expected_error):
    source = """
        import time
        def main(run):
            pipe = run._scheduler._client._output
            pipe.write(run.input.encode("latin-1"))
            pipe.flush()
            time.sleep(600)
    """
    frame = wire.encode_frame(0, json.dumps(message).encode())
    with pytest.raises(SandboxViolationError, match=expected_error):
        launch_program(source, {"input": frame.decode("latin-1")}).sandbox.receive_turn()
