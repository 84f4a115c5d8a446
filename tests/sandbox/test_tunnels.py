"""Tests tunnels over the channel, with test handlers replacing the worker's proxy."""

from textwrap import dedent

from sandbox import Network
from sandbox.guest import wire

CONNECT_SNIPPET = f"""
import socket
def connect(): return socket.create_connection({wire.PROXY_ADDRESS})
"""


def serve_echo(tunnel):
    while data := tunnel.receive():
        tunnel.send(data)


def run_python(guest, code, serve):
    command = f"python3 -S - <<'END'\n{CONNECT_SNIPPET}{dedent(code)}\nEND"
    result = guest.sandbox.run_tool("shell", {"command": command}, None, Network({}, serve))
    assert result["exit_code"] == 0, result
    return result["stdout"].strip()


def test_connections_over_limit_are_all_echoed(shared_guest):
    code = """
        import random
        from concurrent.futures import ThreadPoolExecutor
        def check_echo(seed):
            data = random.Random(seed).randbytes(1_000_000 if seed < 3 else seed)
            with connect() as client, ThreadPoolExecutor() as reader:
                response = reader.submit(client.makefile("rb").read)
                client.sendall(data)
                client.shutdown(socket.SHUT_WR)
                return response.result() == data
        print(sum(ThreadPoolExecutor(50).map(check_echo, range(100))))
    """
    assert run_python(shared_guest, code, serve_echo) == "100"


def test_unread_tunnel_blocks_only_its_sender(shared_guest):
    sent_megabytes = {b"stall": 0, b"drain": 0}

    def serve_flood(tunnel):
        name = tunnel.receive()
        while sent_megabytes[name] < 64:
            tunnel.send(bytes(2**20))
            sent_megabytes[name] += 1

    code = """
        stalled, drained = connect(), connect()
        stalled.send(b"stall"), drained.send(b"drain")
        print(sum(map(len, iter(lambda: drained.recv(2**20), b""))) >> 20)
    """
    assert run_python(shared_guest, code, serve_flood) == "64"
    assert sent_megabytes[b"stall"] < 32


def test_tunnels_and_proxy_port_close_when_command_exits(guest):
    close_events = []

    def serve_until_closed(tunnel):
        tunnel.send(b"!")
        try:
            tunnel.receive()
        except OSError:
            close_events.append(True)

    code = """
        import os
        held = connect()
        held.recv(1)
        if not os.fork():
            held.recv(1)
            open("/tmp/closed", "w")
    """
    run_python(guest, code, serve_until_closed)

    assert close_events == [True]
    guest.get_output("until [ -e /tmp/closed ]; do sleep 0.01; done")
    assert "refused" in guest.run_shell(f'python3 -Sc "{CONNECT_SNIPPET}connect()"')["stderr"]
    assert "proxy" not in guest.get_output("env").lower()
