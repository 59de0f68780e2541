"""Turns bytes into an HL7 message's segments, and writes its acknowledgement."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import hl7

from cbir_node.errors import Refused

MOST_BYTES = 20_000_000
"""Of one message. An embedded PDF may take three quarters of that."""
_MOST_PARTS = 300_000
"""Fields and components, each of which costs the parser an object. A long report has a few thousand."""

_CHARACTER_SETS = {
    **{f"8859{part}": f"iso8859_{part}" for part in (2, 3, 4, 5, 6, 7, 8, 9, 15)},
    **{f"{name}{page}": f"cp{page}" for name in ("WINDOWS", "CP") for page in range(1250, 1259)},
    "88591": "cp1252",  # the same, but for the quotes and dashes that Windows sends under that name
    **dict.fromkeys(("UNICODEUTF8", "UNICODE", "UTF8"), "utf-8"),
    **dict.fromkeys(("IR87", "IR159"), "iso2022_jp_2"),
    **dict.fromkeys(("GB18030", "GB180302000"), "gb18030"),
    "IR14": "shift_jis",
    "KSX1001": "euc_kr",
    "BIG5": "big5",
}
_HEADER = re.compile(r"MSH([!-/:-@\[-^`{-~])((?:(?!\1)[!-/:-@\[-^`{-~]){4,5})\1")
_ESCAPE = r"[FSTREHN]|X(?:[0-9A-Fa-f]{2})+|\.[a-z]{2} ?[-+]?\d*|[CM][0-9A-F]{4,6}"
_LINE_BREAKS = (".br", ".sp", ".ce")


class Unsupported(Refused):
    """The message is of a type that the node does not take."""


class Answer(StrEnum):
    """The second letter of an acknowledgement's code."""

    ACCEPTED = "A"
    ERROR = "E"
    REJECTED = "R"


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """A segment's values as text. Whatever is absent, or is HL7's null, reads as empty."""

    parsed: hl7.Segment
    encoding: str
    name: str

    def value(self, field: int, component: int = 1) -> str:
        """Give a component of a field's first repetition."""
        repetitions = self._repetitions(field)
        components = _components(repetitions[0]) if repetitions else []
        return self._text(components[component - 1]) if component <= len(components) else ""

    def repetitions(self, field: int) -> Iterator[list[str]]:
        """Give the components of each repetition, each by its first subcomponent that has a value."""
        for repetition in self._repetitions(field):
            yield [self._text(one) for one in _components(repetition)]

    def prose(self, field: int) -> str:
        """Give a field as lines of text. Senders often leave its ^ and & unescaped."""
        return "\n".join(self._unescaped(str(repetition)) for repetition in self._repetitions(field))

    def _repetitions(self, field: int) -> hl7.Field | list[str]:
        return self.parsed[field] if field < len(self.parsed) else []

    def _text(self, component: hl7.Component | str) -> str:
        leaf = component if isinstance(component, str) else next(filter(None, component), "")
        return self._unescaped(leaf).strip()

    def _unescaped(self, text: str) -> str:
        if self.parsed.esc not in text:
            return "" if text == '""' else text
        # Sequence by sequence, since the library drops all that follows a stray escape character.
        mark = re.escape(self.parsed.esc)
        return re.sub(f"{mark}({_ESCAPE}){mark}", self._meaning, text)

    def _meaning(self, sequence: re.Match[str]) -> str:
        code = sequence[1]
        if code.startswith("X"):
            return bytes.fromhex(code[1:]).decode(self.encoding, errors="replace")
        if code.startswith("."):
            return "\n" if code.startswith(_LINE_BREAKS) else " "
        return str(hl7.util.unescape(self.parsed, sequence[0])) if code in "FSTRE" else ""


def _components(repetition: hl7.Repetition | str) -> hl7.Repetition | list[str]:
    return [repetition] if isinstance(repetition, str) else repetition


def part_of(components: list[str], number: int) -> str:
    return components[number - 1] if number <= len(components) else ""


def read_message(content: bytes, default_encoding: str, *, is_recoded: bool = False) -> list[Segment]:
    """Parse one message. With `is_recoded` it is in the default encoding, whatever its header says."""
    if len(content) > MOST_BYTES:
        raise Refused(f"The message is larger than the limit of {MOST_BYTES // 10**6} MB.")
    content = content.removeprefix(b"\xef\xbb\xbf").strip()
    encoding = default_encoding if is_recoded else _encoding(content) or default_encoding
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        raise Refused(
            f"The message is not valid {encoding}. Name its character set in MSH-18, or set hl7.encoding."
        ) from None
    if not (header := _HEADER.match(text)) or len(set(header[1] + header[2])) <= len(header[2]):
        raise Refused("The message does not begin with an MSH segment and its separators.")
    if sum(map(text.count, header[1] + header[2] + "\r\n")) > _MOST_PARTS:
        raise Refused(f"The message has more than the limit of {_MOST_PARTS:,} fields and components.")
    start = rf"[A-Z][A-Z0-9]{{2}}(?:{re.escape(header[1])}|$)"
    lines = [line.strip("\n") for line in re.split(rf"\r|\n(?={start})", text) if line.strip()]
    for number, line in enumerate(lines[1:], 2):
        # What follows a broken line could be another patient's, so nothing is guessed.
        if not re.match(start, line) or line.startswith(("MSH", "BHS", "FHS")):
            raise Refused(f"Line {number} of the message is no segment of it. Write a line break as \\.br\\.")
    return [Segment(one, encoding, str(one[0])) for one in hl7.parse("\r".join(lines))]


def split_file(content: bytes) -> Iterator[bytes]:
    """Split a file into its messages, without the frames and batch segments around them."""
    bare = re.sub(
        rb"(?:^|(?<=[\r\n]))(?:FHS|BHS|BTS|FTS)[|][^\r\n]*", b"", re.sub(rb"[\x0b\x1c]", b"\r", content)
    )
    return (part for part in re.split(rb"[\r\n](?=MSH\W)", bare) if part.strip())


def acknowledgement(content: bytes, answer: Answer, problem: str = "") -> bytes:
    """Answer a message, however broken. It repeats the sender's own bytes, and so needs no character set."""
    fields = _header_fields(content)
    separator, marks = fields[1], fields[2]
    trigger = [*fields[9].split(marks[0]), ""][1]
    mode = "C" if fields[15] in ("AL", "SU", "ER") else "A"
    header = [
        *("MSH", marks, fields[5], fields[6], fields[3], fields[4]),
        *(f"{datetime.now().astimezone():%Y%m%d%H%M%S%z}", "", marks[0].join(["ACK", trigger, "ACK"])),
        *(secrets.token_hex(10), fields[11] or "P", fields[12] or "2.5", *[""] * 5, fields[18]),
    ]
    said = "".join(" " if letter in separator + marks else letter for letter in problem)
    lines = (
        separator.join(one).rstrip(separator) for one in (header, ["MSA", mode + answer, fields[10], said])
    )
    return "".join(f"{line}\r" for line in lines).encode("latin-1", errors="replace")


def _header_fields(content: bytes) -> list[str]:
    """Split the MSH segment before its character set is known. Each field has the index of its number."""
    line = re.split(
        r"[\r\n\x0b\x1c]", content[:4096].removeprefix(b"\xef\xbb\xbf").decode("latin-1").strip()
    )[0]
    line = line if _HEADER.match(line) else "MSH|^~\\&|"
    return ["", line[3], *line.split(line[3])[1:], *[""] * 18]


def _encoding(content: bytes) -> str | None:
    """Give the codec that MSH-18 names. Of several sets the last one holds the others."""
    fields = _header_fields(content)
    name = re.sub(r"[\W_]|ISO", "", fields[18].split(fields[2][1])[-1].upper())
    if name in ("", "ASCII", "USASCII", "IR6"):
        return None
    if name not in _CHARACTER_SETS:
        raise Refused("MSH-18 names a character set that is not supported. Send UNICODE UTF-8.")
    return _CHARACTER_SETS[name]
