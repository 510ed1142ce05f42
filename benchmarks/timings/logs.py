"""Each call with long logs of outcomes, ratings and retrievals, beside the same call with short ones."""

import shutil
import sqlite3
from contextlib import ExitStack, closing
from functools import partial

import workloads

import caselore
from timings import decisions, in_turn, ms

QUERIES = 21
_COUNTING = "WITH RECURSIVE counting(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counting WHERE n + 1 < :lines)"
# Rows are copied in SQL, since a million calls of each kind would take many minutes.
_LENGTHENING = (
    """INSERT INTO outcomes SELECT b.book, b.lines + n, n % :over, 'k' || n, o.at, o.since, o.until, b.seq, o.value,
    o.body, b.lines + n, 0 FROM counting, books b CROSS JOIN outcomes o
    WHERE o.book = b.book AND o.slot = n % :cases AND o.key = :key""",
    """INSERT INTO feedback SELECT b.book, b.lines + :lines + n, :cases - 1 - n % :over, 'k' || n, f.at, f.since,
    f.until, b.seq, f.value, f.body, b.lines + :lines + n, 0, 1, NULL, NULL
    FROM counting, books b CROSS JOIN feedback f
    WHERE f.book = b.book AND f.slot = 0 AND f.key = CASE n % 3 WHEN 0 THEN 'no' ELSE 'yes' END""",
    """INSERT INTO retrievals SELECT book, printf('%021x', n), kind, at, query, answer
    FROM counting, (SELECT * FROM retrievals LIMIT 1)""",
)


def database(options, lines, over):
    """The cases of `decisions`, with `lines` more of each log, dealt out to `over` cases.

    Outcomes start at the first case, and ratings at the last.
    """
    path = options.cache / f"logs-{options.cases}-{lines}-{over}.db"
    if path.exists():
        return path
    draft = shutil.copy(decisions.database(options.cache, options.cases), path.with_suffix(".draft"))
    with caselore.open(draft) as lore:
        book = lore.casebook("speed")
        book.retrieve(features={"c0": "v0"}, k=1)
        book.record_feedback("0", True, key="yes")
        given = {"lines": lines, "over": over, "cases": options.cases}
        given["key"] = book.record_feedback("0", False, key="no").outcomes[0].key
    with closing(sqlite3.connect(draft)) as connection, connection:
        connection.execute("PRAGMA cache_size = -500000")
        for statement in _LENGTHENING:
            connection.execute(f"{_COUNTING} {statement}", given)
        connection.execute("UPDATE books SET lines = lines + 2 * :lines", given)
    for saved in options.cache.glob(f"{draft.name}?*"):
        shutil.rmtree(saved)
    return draft.rename(path)


def calls(path, book, last):
    """By name, functions of a query. Ratings go to the `last` case, and outcomes to any but the first."""

    def opened(query):
        with caselore.open(path) as lore:
            lore.casebook("speed").get("1")

    def retrieved(query, **options):
        book.retrieve(features=query, k=10, **options)

    def case(query):
        return str(1 + int(query["n0"] * 9))

    def after_writes(ask, query):
        book.record_outcome(case(query), agent="a0", results={"cost": 1})
        book.record_feedback(last, True)
        ask(query)

    asking = {
        "`retrieve`": retrieved,
        '`retrieve(rank="usefulness")`': partial(retrieved, rank="usefulness"),
        "`calibrate`": lambda query: book.calibrate(features=query),
        "`route`": lambda query: book.route(features=query),
    }
    return {
        **asking,
        **{f"an outcome, a rating and {name}": partial(after_writes, ask) for name, ask in asking.items()},
        "`record_outcome`": lambda query: book.record_outcome(case(query), True, agent="a0"),
        "`record_feedback`": lambda query: book.record_feedback(last, True),
        "`get`": lambda query: book.get(case(query)),
        "opening": opened,
    }


def rows(options):
    shapes = {"spread over the cases": options.cases, "piled on one case": 1}
    paths = [database(options, 1, 1), *(database(options, options.large, over) for over in shapes.values())]
    queries = workloads.mixed(QUERIES, 1)
    with ExitStack() as stack:
        books = [stack.enter_context(caselore.open(path)).casebook("speed") for path in paths]
        named = [calls(path, book, str(options.cases - 1)) for path, book in zip(paths, books, strict=True)]
        for name in named[0]:
            short, *long = in_turn([each[name] for each in named], queries)
            for shape, each in zip(shapes, long, strict=True):
                what = f"{name}, with logs of {options.large:,} {shape}"
                yield what, ms(each), f"short logs {ms(short)}", f"{each / short:.1f} times the cost"
        # An entry lists its case's outcomes, so this one cannot help growing.
        short, piled = in_turn([books[0].get, books[-1].get], ["0"])
        yield f"`get` of the case with {options.large:,} outcomes", ms(piled), f"short logs {ms(short)}", ""
