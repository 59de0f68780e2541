"""Durable HL7 results: a served node, beside python-hl7's own MLLP server syncing each message to a file."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hl7.mllp import HL7StreamReader, HL7StreamWriter, start_hl7_server

from benchmarks.speed.measuring import heading, ratio, row, spread, timed
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.domain.patient import Patient
from testkit.large_index import add_copies
from testkit.programs import free_port, is_open, until
from testkit.sites import QuickBench
from testkit.spots import series
from testkit.written_reports import oru

_MESSAGES = 300
_SENTENCE = "Sections show alveolar tissue with an open airway and an unremarkable pleura."
_LINES = {"a report in one segment": 1, "a report of 30 lines, a segment each": 30}


def results(folder: Path, repeats: int) -> Iterator[str]:
    """Every other message is about a patient in the index."""
    site, peer_port = QuickBench(folder, hl7__port=free_port(), reports__send_to=None), free_port()
    site.analyze(series(SyntheticStudy.numbered(1)))
    add_copies(site.node, "nodule", _MESSAGES, is_whole=False)
    ports = site.node.settings.hl7.port, peer_port
    peer = subprocess.Popen([sys.executable, "-m", __name__, str(peer_port), folder / "messages.hl7"])
    try:
        with site.serving():
            until(lambda: all(map(is_open, (*ports, site.node.settings.web.port))), "the servers")
            yield heading("durable HL7 results, messages/s", "cbir-node", "plain server", "times as fast")
            for name, lines in _LINES.items():
                rounds = (messages(lines, turn) for turn in range(1 + repeats))
                _, *rates = (
                    [_MESSAGES / timed(partial(send, port, one)) for port in ports] for one in rounds
                )
                own, other = zip(*rates, strict=True)
                yield row(name, spread(own), spread(other), ratio(own, other))
    finally:
        peer.kill()
        peer.wait()


def messages(lines: int, turn: int) -> list[bytes]:
    text = [_SENTENCE] * lines if lines > 1 else [" ".join([_SENTENCE] * 10)]
    pattern = oru(Patient("C#1", name="Copy^#1"), *text, order=f"S{lines}-{turn}-#1")
    return [pattern.replace(b"#1", b"%d" % (2 * number)) for number in range(_MESSAGES)]


def send(port: int, contents: Sequence[bytes]) -> None:
    """Send each message once the last is acknowledged, as interface engines do."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for content in contents:
            connection.sendall(b"\x0b" + content + b"\x1c\r")
            answer = b""
            while not answer.endswith(b"\x1c\r"):
                part = connection.recv(4096)
                assert part
                answer += part
            assert b"MSA|AA" in answer, answer


async def _serve_plainly(port: int, path: Path) -> None:
    async def converse(reader: HL7StreamReader, writer: HL7StreamWriter) -> None:
        try:
            while True:
                message = await reader.readmessage()
                file.write(str(message).encode())
                os.fsync(file.fileno())
                writer.writemessage(message.create_ack())
                await writer.drain()
        except asyncio.IncompleteReadError:
            writer.close()

    with path.open("ab", buffering=0) as file:
        async with await start_hl7_server(converse, "127.0.0.1", port, encoding="utf-8") as server:
            await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve_plainly(int(sys.argv[1]), Path(sys.argv[2])))
