"""The MLLP listener: who may connect, and one acknowledgement for each message."""

import asyncio
import ipaddress
import logging
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cbir_node.errors import Refused
from cbir_node.hl7.messages import MOST_BYTES
from cbir_node.settings.hl7 import Hl7

log = logging.getLogger(__name__)

_START, _END = b"\x0b", b"\x1c\r"
_MOST_CONNECTIONS = 32
_STALL_S = 120
"""For a message that has begun. Between messages a connection may be silent for any time."""


class MllpListener:
    def __init__(self, settings: Hl7, tls: ssl.SSLContext | None, answer: Callable[[bytes], bytes]) -> None:
        """Set up the listener.

        `answer` stores a message and gives its acknowledgement. It gets one message at a time.
        """
        self._settings, self._tls, self._answer = settings, tls, answer
        self._storing = ThreadPoolExecutor(1)
        self._open: dict[asyncio.StreamWriter, None] = {}
        """The connection that has been silent for longest comes first."""

    def run(self, stop: threading.Event) -> None:
        with self._storing:
            asyncio.run(self._serve(stop))

    async def _serve(self, stop: threading.Event) -> None:
        host, port = self._settings.host, self._settings.port
        try:
            server = await asyncio.start_server(self._converse, host, port, ssl=self._tls)
        except OSError as error:
            raise Refused(f"Cannot listen on {host} port {port}: {error.strerror}.") from error
        log.info("Listening for HL7 on %s port %d.", host, port)
        await asyncio.to_thread(stop.wait)
        server.close()
        for writer in self._open:
            writer.transport.abort()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with suppress(*ends):
            if self._admits(writer.get_extra_info("peername")[0]):
                while True:
                    self._note_sign_of_life(writer)
                    await reader.readuntil(_START)
                    self._note_sign_of_life(writer)
                    async with asyncio.timeout(_STALL_S):
                        content = await _read_frame(reader)
                    loop = asyncio.get_running_loop()
                    writer.write(
                        _START + await loop.run_in_executor(self._storing, self._answer, content) + _END
                    )
                    async with asyncio.timeout(_STALL_S):
                        await writer.drain()
        self._open.pop(writer, None)
        writer.close()

    def _admits(self, address: str) -> bool:
        peer = ipaddress.ip_address(address)
        peer = getattr(peer, "ipv4_mapped", None) or peer
        if self._settings.senders and not any(peer in network for network in self._settings.senders):
            log.warning("Refused an HL7 connection from %s, which is not in hl7.senders.", peer)
            return False
        return True

    def _note_sign_of_life(self, writer: asyncio.StreamWriter) -> None:
        """Make room by closing the most silent connection, so that dead ones cannot lock a sender out."""
        self._open.pop(writer, None)
        self._open[writer] = None
        if len(self._open) > _MOST_CONNECTIONS:
            del self._open[oldest := next(iter(self._open))]
            oldest.transport.abort()


async def _read_frame(reader: asyncio.StreamReader) -> bytes:
    """Read to the end of a frame. Of one that is too large, only enough is kept to refuse it."""
    content = bytearray()
    while True:
        try:
            content += (await reader.readuntil(_END)).removesuffix(_END)
            return bytes(content).rpartition(_START)[2]  # a sender that broke off begins again
        except asyncio.LimitOverrunError as overrun:
            content += await reader.readexactly(overrun.consumed)
            del content[MOST_BYTES + 1 :]
