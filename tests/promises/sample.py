"""Makes a database with every kind of record, in a new folder named for today's format. Its cases are made up.

Run it once for each new format. An existing folder is never made again: it stands for the databases that users have.
"""

import json
import random
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import caselore
from caselore import Category, Date, Number, Paths, Schema, Sequence, Set, Text, Vector, files, snapshots
from caselore.garden import Garden
from caselore.retain import fits, migrations, tokens
from caselore.reviews import Reviews

NOTE = "---\nid: {0}\ntitle: {1}\ntags: [sqlite]\n---\n{1}. Set a busy timeout.\n"
TOPICS = (("leak", "drip"), ("roof", "tile"))


def embedder(texts):
    return [[float(any(word in text.lower() for word in topic)) for topic in TOPICS] + [0.1] for text in texts]


def repairs(lore):
    """Gives what the test cannot look up: the ids of decisions, and a moment before the later revisions."""
    kinds = {"trade": Category(weight=2), "rooms": Number(scale=2), "tags": Set(), "due": Date(), "files": Paths()}
    kinds |= {"steps": Sequence(), "remark": Text(), "shape": Vector()}
    book = lore.casebook("jobs", Schema(kinds, prior=0.4))
    whole = {"trade": "plumbing", "rooms": 1, "tags": ["urgent", "a, b"], "due": "2025-03-01", "files": ["a/b.py"]}
    whole |= {"steps": ["quote", "fix"], "remark": "Café 漏水", "shape": [0.6, 0.8]}
    plan = [{"action": "quote", "agent": "ann", "success": True, "params": {"hours": 1}}, {"action": "fix"}]
    first = {"id": "sink", "problem": "Leak under the sink", "features": whole, "solution": {"part": "trap"}}
    first |= {"plan": plan, "meta": {"region": "north"}, "created_at": "2025-01-01T09:00:00+02:00"}
    book.retain(first, [{"success": True, "agent": "ann", "results": {"cost": 380}}])
    for rooms, name in enumerate(("tap", "roof", "gutter", "boiler", "secret", "door"), 2):
        case = {"id": name, "problem": f"Trouble with the {name}", "features": {"rooms": rooms}}
        book.retain(case | {"created_at": "2025-02-01"}, [{"success": False, "agent": "bob"}])
    dropped = book.retrieve("trouble").id
    assert book.compact(0) == 1
    found, routed = book.retrieve("leak trouble", k=7).id, book.route("leak", costs={"cost": 0.001}).id
    decisions = [found, routed, book.retrieve(like="secret").id]
    book.calibrate("leak"), book.adapt("leak")
    before = datetime.now(UTC).isoformat()
    book.retain(first | {"problem": "Leak under the kitchen sink"})
    for cost in (90, 95):
        book.record_outcome("tap", 0.5, agent="ann", results={"cost": cost}, note="Washer", key="corrected")
    book.record_outcome("tap", False, key="retracted")
    book.record_outcome("tap", None, key="unjudged")
    book.record_feedback("sink", True, retrieval=found, source="ticket-1", key="read")
    for helped in (True, 0.25):
        book.record_feedback("tap", helped, context="Dripping tap", note="Partly", key="changed")
    book.record_feedback("tap", False, key="withdrawn")
    book.retract("tap", "retracted"), book.retract("tap", "withdrawn")
    book.cite(["sink", "tap"], "ticket-1", by="ann")
    book.retire("roof", "Prices have changed"), book.supersede("gutter", "sink", "Same cause")
    book.retire("door"), book.reinstate("door"), book.erase("secret")
    with book._book.writing() as session:
        fits.put(session, "unknown", b"A fit that no release reads")
    book.state["cursor"] = {"page": 3}
    book.state["rules"] = [{"name": "large", "action": "retire", "where": {"rooms": {"gte": 5}}}]
    book.unrevise(book.revise()[-1])
    with book.attempt("Leak in the bath", {"rooms": 2}, id="bath", candidates=["ann", "bob"]) as attempt:
        attempt.finish(True, solution="New seal", results={"cost": 60})
    return {"dropped": dropped, "decisions": [*decisions, attempt.routing.id], "before": before}


def crowded(lore):
    """A routing that is large enough to be stored in two rows, and feedback that refers to its source's problem."""
    chance, book = random.Random(1), lore.casebook("crowded")
    agents = [f"agent-{chance.getrandbits(64):x}" for _ in range(60)]
    problem = "The boiler loses pressure overnight, and the radiators on the top floor stay cold all morning. " * 2
    for name in ("first", "second"):
        outcomes = [{"agent": a, "success": chance.random(), "results": {"cost": chance.random()}} for a in agents]
        book.retain({"id": name, "problem": f"{problem}The {name} visit."}, outcomes)
    book.record_feedback("first", True, context=book.get("second").case.problem, source="second", key="rated")
    routing = book.route("The first boiler", costs={"cost": 0.1})
    return book.explain(routing.id).to_dict()


def tuned(lore):
    chance = random.Random(1)
    book = lore.casebook("tuned", Schema({"size": Number(scale=2), "noise": Category(weight=5)}))
    for n in range(40):
        features = {"size": n % 10, "noise": chance.choice("abcdef")}
        book.retain({"id": n, "features": features}, [{"results": {"cost": 100 + 400 * (n % 10 // 2 % 2)}}])
    assert book.tune("calibrate", "cost").kept


def applications(lore, notes):
    notes.mkdir()
    for id, title in (("locked", "Database is locked"), ("gone", "Disk is full")):
        (notes / f"{id}.md").write_text(NOTE.format(id, title))
    (garden := Garden(notes, lore, name="notes")).sync()
    (notes / "gone.md").unlink()
    garden.sync()
    change = {"author": "dev", "closed_at": "2025-01-02", "outcome": "merged"}
    Reviews(lore, "changes", preset="devtown").retain_many(
        change | {"id": who, "files": [path], "reviewers": [who]}
        for who, path in (("dba", "db/pool.py"), ("ui", "a.ts"))
    )


def holdings(lore, before):
    """What a tenant has stored, as JSON. Estimates are left out, since a release may improve them."""
    found = {}
    for name in lore.casebooks():
        book = lore.casebook(name)
        found[name] = {
            "export": list(book.export()),
            "entries": [each.to_dict() for each in book.scan()],
            "usage": [each.to_dict() for each in book.usage()],
            "changes": [each.to_dict() for each in book.changes()],
        }
    past = lore.casebook("jobs").retrieve(as_of=before, k=50, track=False).matches
    found["jobs"]["past"] = {each.case.id: [each.revision, each.case.problem, len(each.outcomes)] for each in past}
    return found


def make(folder):
    with caselore.open(folder / "lore.db") as lore, caselore.open(folder / "lore.db", tenant="acme") as other:
        facts = repairs(lore)
        facts["large routing"] = crowded(lore)
        tuned(lore)
        applications(lore, folder / "notes")
        lore.casebook("meanings", Schema({}, problem=Text(embedder=embedder))).retain_many(
            {"id": word, "problem": f"A bad {word}"} for word, _ in TOPICS
        )
        other.casebook("jobs").retain({"id": "sink", "problem": "Another tenant's", "features": {"floors": 2}})
        (_, kept), (revoked, text) = (tokens.create(lore._store, "acme", may_write=each) for each in (False, True))
        tokens.revoke(lore._store, revoked.id)
        facts["tokens"] = {"read-only": kept, "revoked": text}
        facts["holdings"] = {each.tenant: holdings(each, facts["before"]) for each in (lore, other)}
        facts["decisions"] = {id: lore.casebook("jobs").explain(id).to_dict() for id in facts["decisions"]}
        files.write(lore.casebook("jobs").export(), folder / "jobs.jsonl")
        Path(snapshots.create(lore, folder=folder).path).rename(folder / "snapshot")
    shutil.rmtree(folder / "lore.db-index")
    (folder / "facts.json").write_text(json.dumps(facts, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    # A garden and a snapshot each store their path, so it is the same whoever runs this.
    (scratch := Path(tempfile.gettempdir(), "caselore-sample")).mkdir()
    try:
        make(scratch)
        shutil.copytree(scratch, Path(__file__).with_name(f"format-{migrations.current_format()}"))
    finally:
        shutil.rmtree(scratch)
