"""Non-blocking frames over a pair of pipes."""

import os
import select
from collections.abc import Callable

from . import wire
from .capture import read_pipe
from .event_loop import EventLoop

BLOCK_BYTES = 2**16


class FrameConnection:
    def __init__(
        self,
        loop: EventLoop,
        input_descriptor: int,
        output_descriptor: int,
        on_frame: Callable[[int, bytes], None],
        on_close: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._input, self._output = input_descriptor, output_descriptor
        self._on_frame, self._on_close = on_frame, on_close
        self._received, self._unsent = bytearray(), bytearray()
        os.set_blocking(self._input, False)
        os.set_blocking(self._output, False)
        loop.watch_descriptor(self._input, self.read_frames)

    @property
    def is_congested(self) -> bool:
        return len(self._unsent) > BLOCK_BYTES

    def send_frame(self, stream: int, payload: bytes) -> None:
        """Buffer a frame until the loop next polls, since each write wakes three processes."""
        self._unsent += wire.encode_frame(stream, payload)
        self._loop.defer_callback(self._write_frames)

    def send(self, message: wire.Message) -> None:
        self.send_frame(wire.MESSAGE_STREAM, wire.encode_message(message))

    def read_frames(self) -> None:
        data = read_pipe(self._input, BLOCK_BYTES)
        if data == b"":
            self._loop.unwatch_descriptor(self._input)
            self._on_close()
        self._received += data or b""
        while len(self._received) >= wire.FRAME_HEADER.size:
            stream, length = wire.FRAME_HEADER.unpack_from(self._received)
            end = wire.FRAME_HEADER.size + length
            if len(self._received) < end:
                return
            payload = bytes(self._received[wire.FRAME_HEADER.size : end])
            del self._received[:end]
            self._on_frame(stream, payload)

    def _write_frames(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: os.write(self._output, self._unsent)]
        except BlockingIOError:
            self._loop.watch_descriptor(self._output, self._write_frames, select.EPOLLOUT)
            return
        except BrokenPipeError:
            self._unsent.clear()
            self._on_close()
        self._loop.unwatch_descriptor(self._output)
