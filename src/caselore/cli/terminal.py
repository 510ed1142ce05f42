"""Writing to standard output and error, so that stored text can never act on the terminal."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from caselore.cases.records import Value

# Controls other than tab and newline, marks that reorder a line, and the surrogates of undecodable arguments.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STAND_INS = {"…": "~", "█": "#", "▒": "-", "░": ".", "·": "|"}


@dataclass(frozen=True, kw_only=True)
class Output:
    """The choice between JSON and readable text."""

    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False

    def show(self, answer: Any, readable: str | Callable[[], None]) -> None:
        """Print `answer` as one line of JSON, or else the sentence or the view `readable`."""
        if self.as_json:
            print_json(answer)
        elif isinstance(readable, str):
            say(readable)
        else:
            readable()


def harmless(text: str) -> str:
    r"""`text` with each control character spelled out.

    >>> print(harmless("\x1b[2J"))
    \x1b[2J
    """
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    sys.stdout.write(harmless(text) + "\n")


def note(text: str) -> None:
    sys.stderr.write(harmless(text) + "\n")


def print_json(answer: Any) -> None:
    is_unicode = (sys.stdout.encoding or "").lower().replace("-", "") == "utf8"
    text = json.dumps(answer.to_dict() if isinstance(answer, Value) else answer, ensure_ascii=not is_unicode)
    sys.stdout.write(_ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def tolerate_encodings() -> None:
    """Print a stand-in for each character that the console's encoding lacks."""
    codecs.register_error("caselore", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="caselore")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(_STAND_INS.get(each, "?") for each in error.object[error.start : error.end]), error.end


def discard_output() -> None:
    """After a broken pipe, keep Python's last flush from reporting it again."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
