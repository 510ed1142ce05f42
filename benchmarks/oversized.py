"""Offer input past each documented limit, with memory capped: python benchmarks/oversized.py [NAME ...]

Each line printed is JSON: the input's name, the seconds that its refusal took, and the message.
"""

import gzip
import json
import os
import resource
import sys
import tempfile
import time
import zipfile
from functools import partial, reduce
from pathlib import Path

CAP = 1_000_000_000
MB = 1_000_000
XLSX = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
ODS = "urn:oasis:names:tc:opendocument:xmlns"


def offers(book, folder):
    """By name, a function that makes the input and gives the call that should refuse it."""
    from caselore import Schema
    from caselore.files import read

    def retain(**fields):
        return partial(book.retain, {"problem": "Leak", **fields})

    def file(*parts):
        with open(path := folder / "input", "wb") as out:
            out.writelines(parts)
        return path

    def packed(head, block, times):
        return file(gzip.compress(head), gzip.compress(block) * times)

    def archive(parts):
        with zipfile.ZipFile(path := folder / "input", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
            for name, blocks in parts.items():
                with out.open(name, "w") as part:
                    part.writelines(block.encode() for block in blocks)
        return path

    def importing(path):
        return lambda: book.retain_many(read(path))

    def names(count):
        return {f"f{number}": 1 for number in range(count)}

    return {
        "case size": lambda: retain(solution="x" * 4 * MB),
        "case size, one text many times": lambda: retain(solution=["x" * MB] * 5_000),
        "case size, one list many times": lambda: retain(solution=[[0] * 10_000] * 100_000),
        "case size, in features": lambda: retain(features=dict.fromkeys(names(2_000), "x" * MB)),
        "case size, in a plan": lambda: retain(plan=[{"action": "a", "params": {"text": "x" * MB}}] * 5_000),
        "case size, in a file": lambda: importing(file(b'{"problem": "Leak", "solution": "', b"x" * 5 * MB, b'"}')),
        "nesting": lambda: retain(solution=reduce(lambda inner, _: [inner], range(33), 0)),
        "nesting, in a file": lambda: importing(file(b'{"problem": "Leak", "solution": ', b"[" * MB, b"]" * MB, b"}")),
        "nesting, in a schema file": lambda: partial(read, folder / "cases.csv", schema=file(b"a: ", b"[" * MB)),
        "features": lambda: retain(features=names(2_001)),
        "features, inferred": lambda: partial(Schema.infer, [{"features": names(100_000)}]),
        "results": lambda: retain(outcomes=[{"results": names(2_001)}]),
        "set size": lambda: retain(features={"tags": list(map(str, range(100_001)))}),
        "sequence length": lambda: retain(features={"steps": ["a"] * 10_001}),
        "vector length": lambda: retain(features={"vector": [1.0] * 16_385}),
        "id length": lambda: retain(id="x" * 1_001),
        "number size": lambda: retain(solution=10**101),
        "query length": lambda: partial(book.retrieve, "x " * 50 * MB),
        "filter values": lambda: partial(book.retrieve, "Leak", where={"id": {"in": list(range(100_001))}}),
        "k": lambda: partial(book.retrieve, "Leak", k=10_001),
        "rules": lambda: partial(book.revise, [{"action": "retire", "when": {"failures": {"gte": 3}}}] * 101),
        "line length": lambda: importing(file(b"a,b\n", b"x" * 17 * MB)),
        "cell length": lambda: importing(file(b"a,b\n1,", b"x" * 5 * MB)),
        "columns": lambda: importing(file(",".join(names(100_000)).encode(), b"\n1")),
        "decompressed size": lambda: importing(packed(b"a,b\n", b"1,2\n" * MB, 500)),
        "decompressed size of a schema file": lambda: partial(
            read, folder / "cases.csv", schema=packed(b"", b" " * 4 * MB, 500)
        ),
        "decompressed size of a workbook": lambda: importing(archive(workbook([" " * MB] * 1_001))),
        "cells of a workbook": lambda: importing(archive(workbook([cell("A1"), cell("XFD1048576")]))),
        "cells of an ods workbook": lambda: importing(archive(open_document(rows=60_000, columns=1_000))),
    }


def cell(address):
    return f'<row><c r="{address}"><v>1</v></c></row>'


def workbook(rows):
    return {
        "_rels/.rels": [relation("officeDocument", "xl/workbook.xml")],
        "xl/workbook.xml": [
            f'<workbook xmlns="{XLSX}" xmlns:r="{RELATIONS}"><sheets><sheet name="S" r:id="r1"/></sheets></workbook>'
        ],
        "xl/_rels/workbook.xml.rels": [relation("worksheet", "worksheets/sheet1.xml")],
        "xl/worksheets/sheet1.xml": [f'<worksheet xmlns="{XLSX}"><sheetData>', *rows, "</sheetData></worksheet>"],
    }


def relation(kind, target):
    return f'<Relationships><Relationship Id="r1" Type="{RELATIONS}/{kind}" Target="{target}"/></Relationships>'


def open_document(rows, columns):
    return {
        "mimetype": ["application/vnd.oasis.opendocument.spreadsheet"],
        "META-INF/manifest.xml": ["<manifest/>"],
        "content.xml": [
            f'<office:document-content xmlns:office="{ODS}:office:1.0" xmlns:table="{ODS}:table:1.0">',
            f'<table:table table:name="S"><table:table-row table:number-rows-repeated="{rows}">',
            f'<table:table-cell table:number-columns-repeated="{columns}" office:value-type="float" office:value="1">',
            "</table:table-cell></table:table-row></table:table></office:document-content>",
        ],
    }


def main(wanted):
    # The cap is on address space, of which each of the linear algebra library's threads reserves much.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    import caselore

    schema = caselore.Schema({"tags": caselore.Set(), "steps": caselore.Sequence(), "vector": caselore.Vector()})
    with tempfile.TemporaryDirectory() as folder, caselore.open(":memory:") as lore:
        book = lore.casebook("limits", schema)
        Path(folder, "cases.csv").write_text("problem,tags\nLeak,urgent\n")
        for name, make in offers(book, Path(folder)).items():
            if name in wanted or not wanted:
                call, start = make(), time.perf_counter()
                try:
                    call()
                except caselore.InputError as error:
                    print(json.dumps([name, time.perf_counter() - start, str(error)]), flush=True)
                else:
                    sys.exit(f"Not refused: {name}")
        if len(book):
            sys.exit("A refused case was written")


if __name__ == "__main__":
    main(sys.argv[1:])
