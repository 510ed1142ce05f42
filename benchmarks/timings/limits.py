"""How long input past a limit takes to be refused, under a cap on memory."""

import json
import subprocess
import sys

import oversized

from timings import ms


def rows(options):
    refusals = list(map(json.loads, subprocess.check_output([sys.executable, oversized.__file__]).splitlines()))
    name, seconds, _ = max(refusals, key=lambda refusal: refusal[1])
    what = f"The slowest of {len(refusals)} refusals of input past a limit, in {oversized.CAP / 1e9:g} GB ({name})"
    yield what, ms(seconds), "", ""
