"""The mock model server, which streams or stalls turns and counts the tokens that it serves."""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_server.anthropic_messages import MessagesProtocol
from tests.support.model_server.chat_completions import ChatCompletionsProtocol
from tests.support.model_server.openai_responses import ResponsesProtocol
from tests.support.model_server.protocol import (
    TOKEN_BOUNDARY,
    build_parts,
    encode_event,
    parse_request,
)
from tests.support.model_server.turns import build_error_turn, build_overflow_turn

_PROTOCOLS = {
    "/v1/messages": MessagesProtocol,
    "/v1/responses": ResponsesProtocol,
    "/v1/chat/completions": ChatCompletionsProtocol,
}
PROVIDERS = tuple(protocol.provider for protocol in _PROTOCOLS.values())


class ModelServer:
    """A mock model server.

    A request longer than `context_tokens` receives a context length error. If `key` is set, a
    request with another key receives 401.
    """

    def __init__(self, *, key=None, context_tokens=None):
        self.key = key
        self.context_tokens = context_tokens
        self.respond = self._pop_turn
        self.requests = []
        self.rejections = []  # The validation error of each malformed request.
        self.tokens_served = 0  # Input and output.
        self.connections = 0  # Total accepted.
        self.open_streams = 0  # Responses in progress.
        self.stalled_count = 0  # Responses blocked on `Turn.gate`.
        self.disconnects = 0  # Responses that the client aborted.
        self._turns = deque()
        self._changed = threading.Condition()
        self._sockets = set()
        self._closing = False
        self._handler_errors = []

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.port = self._http.server_address[1]
        self._thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self._http.server_close()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._handler_errors:
            raise self._handler_errors[0]

    def get_base_url(self, provider):
        return f"http://127.0.0.1:{self.port}" + ("" if provider == "anthropic" else "/v1")

    def enqueue_turns(self, *turns):
        """Queue `turns` to be served in order. A request receives 400 once the queue is empty."""
        self._turns.extend(turns)
        self.respond = self._pop_turn

    def wait_until(self, condition, timeout=30):
        """Wait for `condition` on the counters, such as `lambda: server.stalled_count == 1`."""
        with self._changed:
            assert self._changed.wait_for(condition, timeout), f"Timed out after {timeout} s."

    def list_events(self, request, turn):
        """Return the stream events of `turn` for `request`, as input for `build_events_turn`."""
        protocol = next(p for p in _PROTOCOLS.values() if p.provider == request.provider)()
        turn = turn.replace(input_tokens=request.input_tokens, output_tokens=1)
        events = protocol.generate_events(
            request, turn, *build_parts(turn, request.max_output_tokens)
        )
        return [event for event in events if event is not TOKEN_BOUNDARY]

    def _accept_connections(self):
        while not self._closing:
            self._http.handle_request()

    def _pop_turn(self, request):
        try:
            return self._turns.popleft()
        except IndexError:
            return build_error_turn(400, message="The model server's script has no turn left.")

    def _update_counters(self, **changes):
        with self._changed:
            for name, delta in changes.items():
                setattr(self, name, getattr(self, name) + delta)
            self._changed.notify_all()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.model = self.server.model
        self.model._sockets.add(self.connection)
        self.model._update_counters(connections=1)
        with suppress(OSError):
            if not self.model._closing:
                super().handle()
        self.model._sockets.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionResetError  # The client was killed, or aborted, while it was sending.
        self.pending_events = []
        if self.path not in _PROTOCOLS:
            return self._send_unstreamed(
                ChatCompletionsProtocol(),
                build_error_turn(404, message=f"No such path: {self.path}"),
            )
        protocol = _PROTOCOLS[self.path]()
        try:
            request = parse_request(protocol, content, self.headers)
        except (ValueError, LookupError, TypeError) as error:
            self.model.rejections.append(repr(error))
            return self._send_unstreamed(
                protocol, build_error_turn(400, message=f"Invalid request: {error!r}")
            )
        self.model.requests.append(request)
        self.model._update_counters(open_streams=1)
        try:
            self._send_turn(protocol, request, self._choose_turn(request))
        except OSError:
            self.close_connection = True
            self.model._update_counters(disconnects=1)
        except Exception as error:
            self.model._handler_errors.append(error)
            self.close_connection = True
        finally:
            self.model._update_counters(open_streams=-1)
        return None

    def _choose_turn(self, request):
        if self.model.key is not None and request.key != self.model.key:
            return build_error_turn(401, message=f"Incorrect API key provided: {request.key}")
        if self.model.context_tokens and request.input_tokens > self.model.context_tokens:
            return build_overflow_turn()
        return self.model.respond(request)

    def _send_turn(self, protocol, request, turn):
        is_streamed = turn.status == 200 and turn.body is None
        if turn.input_tokens is None:
            turn = turn.replace(input_tokens=request.input_tokens)
        if is_streamed:
            self.model._update_counters(tokens_served=turn.input_tokens)
        if turn.gate and turn.stall_after is None:
            self._wait_for_gate(turn.gate)
        if not is_streamed:
            return self._send_unstreamed(protocol, turn)
        self._send_headers(
            200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        )
        return self._stream_turn(protocol, request, turn)

    def _stream_turn(self, protocol, request, turn):
        parts, is_truncated = build_parts(turn, request.max_output_tokens)
        total = sum(len(part.tokens) for part in parts)
        if turn.output_tokens is None:
            turn = turn.replace(output_tokens=total)
        stall_index, drop_index, end_index, error_index = (
            None if count is None else min(count, total)
            for count in (turn.stall_after, turn.drop_after, turn.end_after, turn.error_after)
        )
        sent_count = billed_count = 0
        for event in protocol.generate_events(request, turn, parts, is_truncated):
            if event is not TOKEN_BOUNDARY:
                self.pending_events.append(encode_event(event))
                continue
            if (
                sent_count in (stall_index, drop_index, end_index, error_index)
                or len(self.pending_events) > 256
            ):
                self.model._update_counters(tokens_served=sent_count - billed_count)
                billed_count = sent_count
                if sent_count == error_index:
                    self.pending_events.append(
                        encode_event(protocol.build_error(turn.replace(status=529)))
                    )
                self._flush_events(is_last=sent_count in (end_index, error_index))
                if sent_count == stall_index:
                    self._wait_for_gate(turn.gate or threading.Event())
                if sent_count in (drop_index, end_index, error_index):
                    self.close_connection = sent_count == drop_index
                    return
            sent_count += 1
        self.model._update_counters(tokens_served=turn.output_tokens - billed_count)
        self._flush_events(is_last=True)

    def _wait_for_gate(self, gate):
        self.model._update_counters(stalled_count=1)
        try:
            while not gate.wait(0.05):
                with suppress(BlockingIOError):
                    if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                        raise ConnectionResetError
        finally:
            self.model._update_counters(stalled_count=-1)

    def _flush_events(self, is_last):
        data, self.pending_events = b"".join(self.pending_events), []
        chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
        self.wfile.write(chunk + (b"0\r\n\r\n" if is_last else b""))

    def _send_unstreamed(self, protocol, turn):
        body = json.dumps(protocol.build_error(turn)).encode() if turn.body is None else turn.body
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        self._send_headers(turn.status, headers | dict(turn.headers))
        self.wfile.write(body)

    def _send_headers(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
