"""A query from the command line, in a new process: its time, and its peak memory with and without a saved index."""

import json
import os
import subprocess
import sys
from pathlib import Path

import workloads

from timings import in_turn, ms

# A child's peak starts from its parent's size, so a small process stands between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def command(path):
    features = [
        f"{name}={json.dumps(value) if name[0] == 's' else value}" for name, value in workloads.mixed(1, 1)[0].items()
    ]
    return [Path(sys.executable).with_name("caselore"), "retrieve", "--db", path, "-k", "10", *features]


def peak(words):
    return f"{int(subprocess.check_output([sys.executable, '-c', PEAK, *words])) / 1e6:,.0f} MB"


def rows(options):
    # Bytecode is kept, as after `pip install`, however this environment was made.
    kept = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(options.cache / "bytecode")}

    def runner(words):
        return lambda _: subprocess.run(words, check=True, stdout=subprocess.DEVNULL, env=kept)

    for size in (100, options.large):
        path = workloads.database(options.cache, "mixed", size)
        ours, theirs = in_turn([runner(command(path)), runner([sys.executable, "-c", "import numpy"])], range(11))
        yield (
            f"Cold CLI query at {size:,}",
            ms(ours),
            f"`import numpy` {ms(theirs)}",
            f"{ours / theirs:.1f} times the cost",
        )
    for saved in path.parent.glob(f"{path.name}*/*.index"):
        saved.unlink()
    yield f"Peak memory at {options.large:,}, building the index", peak(command(path)), "", ""
    yield f"Peak memory at {options.large:,}, loading it", peak(command(path)), "", ""
