"""Input past the limits in docs/reference/limits.md, offered in a process whose memory is capped."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "oversized.py"
# By the start of an input's name, what its refusal must say. The longest match counts.
CAUSES = {
    "case size": "4,000,000",
    "nesting": "nested",
    "features": "2,000",
    "results": "2,000",
    "set size": "100,000",
    "sequence length": "10,000",
    "vector length": "16,384",
    "id length": "1,000",
    "number size": "1e100",
    "query length": "1,000,000",
    "filter values": "100,000",
    "k": "10,000",
    "rules": "100 rules",
    "line length": "16,000,000",
    "cell length": "4,000,000",
    "columns": "16,384",
    "decompressed size": "unpacks to more than",
    "decompressed size of a schema file": "4,000,000",
    "decompressed size of a workbook": "too large",
    "cells": "20,000,000",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_input_past_each_limit_is_refused_within_a_gigabyte():
    done = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    met = set()
    for name, _, message in map(json.loads, done.stdout.splitlines()):
        met.add(limit := max(filter(name.startswith, CAUSES), key=len))
        assert CAUSES[limit] in message, name
    assert met == CAUSES.keys()
