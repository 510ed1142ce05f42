import base64
import os
import random
import threading

import pytest

from caselore import InputError, StoreError
from caselore.garden import EditConflictError, Garden

POOL = "The connection pool runs dry when a handler forgets to close its cursor. Use a with block."
IMAGE = base64.b64encode(random.Random(1).randbytes(3000)).decode()


def files(plot):
    return sorted(path.relative_to(plot.folder).as_posix() for path in plot.folder.rglob("*"))


def test_a_written_note_is_plain_markdown_found_at_once_and_a_retry_adds_nothing(plot):
    plot.write("db/other.md", "Vacuum nightly.")
    options = {"tags": ["sql", "no"], "domain": "DB", "front_matter": {"verified_on": "psycopg: 3.10", "score": 9}}
    written = plot.garden.write('Pool: "dry" again #12', POOL, **options)
    assert (written.path, written.changed, written.duplicates) == ("db/pool-dry-again-12.md", True, ())
    text = (plot.folder / written.path).read_text()
    assert text.startswith('---\ntitle: "Pool: \\"dry\\" again #12"\ndomain: DB\ntags: [sql, "no"]\nverified_on: "psy')
    assert text.endswith(f"---\n\n{POOL}\n")
    assert plot.ids("cursor", where={"tags": "no"}) == [written.id]
    again = plot.garden.write('Pool: "dry" again #12', POOL, **options)
    assert (again.id, again.version, again.changed) == (written.id, written.version, False)
    assert files(plot) == ["db", "db/other.md", written.path]


@pytest.mark.parametrize(
    "title",
    ["../../etc", "CON", "Claude", "连接池", "???", "a\nid: x\n---", "é" * 300, "true", "GE-1", "a\x85\x1bb 🙂"],
)
def test_any_title_makes_one_file_in_the_folder(plot, title):
    written = plot.garden.write(title, "---\nid: other\n---\nBody", tags=["a #b"])
    assert files(plot) == [written.path]
    note = plot.garden.read(written.id)
    assert (note.title, note.body, note.tags) == (" ".join(title.split()), "---\nid: other\n---\nBody", ("a #b",))
    assert written.path not in ("con.md", "claude.md")


def test_a_near_duplicate_is_written_with_a_warning(plot):
    plot.write("cache.md", "The cache serves old prices after a deploy.", title="Stale prices")
    first = plot.garden.write("Pool runs dry", POOL)
    second = plot.garden.write("Connections run out", "A handler that forgets to close a cursor drains the pool.")
    assert [hit.id for hit in second.duplicates] == [first.id]
    third = plot.garden.write("Stale prices", "Ask the supplier for a new list.")
    assert [hit.id for hit in third.duplicates] == ["cache"]
    assert plot.garden.write("Deploy needs a token", "Set it in the handler.").duplicates == ()


@pytest.mark.parametrize(
    "path",
    [
        "../x.md",
        "/x.md",
        "C:\\x.md",
        "a/../../x",
        ".git/x",
        "out/x",
        "build/new/x",
        "node_modules/x",
        "GE-1",
        "AGENTS",
        "",
    ],
)
def test_a_path_outside_the_garden_is_refused_and_leaves_nothing(plot, tmp_path, path):
    plot.write("a.md", POOL)
    plot.write(".gitignore", "build/")
    (outside := tmp_path / "outside").mkdir()
    (plot.folder / "out").symlink_to(outside)
    before = files(plot)
    with pytest.raises(InputError):
        plot.garden.write("Title", "Body", path=path)
    assert (files(plot), list(outside.iterdir()), (tmp_path / "x.md").exists()) == (before, [], False)


def test_a_new_note_never_replaces_a_file_even_where_there_are_no_links(plot, monkeypatch):
    def no_links(*_):
        raise PermissionError(1, "Operation not permitted")

    file = plot.write("pool.md", POOL)
    for name in ("pool-2.md", "pool-3.md"):
        with pytest.raises(EditConflictError, match="exists already"):
            plot.garden.write("Pool", "Other", path="pool")
        assert plot.garden.write("Pool", name).path == name
        monkeypatch.setattr(os, "link", no_links)
    assert file.read_text() == POOL


def test_a_note_among_hortoras_is_named_like_them(plot):
    plot.write("jvm/GE-0001.md", "Old")
    assert plot.garden.write("Pool", POOL, domain="jvm").path.startswith("jvm/GE-2")


def test_a_credential_is_masked(plot):
    written = plot.garden.write("Connecting", "Run psql postgres://app:hunter2@db/shop")
    assert "hunter2" not in (plot.folder / written.path).read_text()
    assert "credential" in written.notes[0]


def test_an_amendment_never_overwrites_a_newer_edit_and_can_be_retried(plot):
    written = plot.garden.write("Pool", POOL)
    file = plot.folder / written.path
    file.write_text(edited := file.read_text() + "\nA person added this.\n")
    with pytest.raises(EditConflictError, match="Read it again"):
        plot.garden.amend("pool", version=written.version, body="Mine")
    with pytest.raises(InputError, match="version="):
        plot.garden.amend("pool", body="Mine")
    assert file.read_text() == edited
    version = plot.garden.read("pool").version
    assert [plot.garden.amend("pool", version=version, body="Zebra").changed for _ in "12"] == [True, False]
    assert [plot.garden.amend("pool", append="Yak").changed for _ in "12"] == [True, False]
    assert (plot.garden.read("pool").body, plot.ids("yak")) == ("Zebra\n\nYak", ["pool"])


def test_an_edit_during_the_write_or_a_full_disk_loses_nothing(plot, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    file = plot.write("a.md", POOL)
    monkeypatch.setattr(os, "fsync", lambda _: file.write_text("Theirs"))
    with pytest.raises(EditConflictError):
        plot.garden.amend("a", append="Mine")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StoreError, match="No space"):
        plot.garden.amend("a", append="Mine")
    assert (files(plot), file.read_text()) == (["a.md"], "Theirs")


def test_concurrent_appends_all_land(plot):
    plot.garden.write("Pool", POOL)
    gardens = [Garden(plot.folder, plot.lore) for _ in range(4)]
    threads = [
        threading.Thread(target=garden.amend, args=["pool"], kwargs={"append": f"Tip {number}"})
        for number, garden in enumerate(gardens)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert plot.garden.read("pool").body.count("Tip") == 4


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("---\n# why\nTitle: Old\ntags:\n- a\nv: 1.10\n---\n", "---\n# why\ntitle: New\ntags: [b]\nv: 1.10\n---\n"),
        (
            '+++\ntags = [\n  "a",\n]\n[menu]\ntitle = "M"\n+++\n',
            '+++\ntags = ["b"]\ntitle = "New"\n[menu]\ntitle = "M"\n+++\n',
        ),
        ('{"title": "Old"}\n', '{\n  "title": "New",\n  "tags": [\n    "b"\n  ]\n}\n'),
        ("", "---\ntitle: New\ntags: [b]\n---\n"),
    ],
)
def test_an_amendment_keeps_the_rest_of_the_file_as_it_was_saved(plot, before, after):
    def saved(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    body = f"import Tabs from '@theme/Tabs';\n\nGrey button.\n\n![shot](data:image/png;base64,{IMAGE})\n"
    file = plot.write("a.mdx", saved(f"{before}\n{body}".lstrip()))
    file.chmod(0o640)
    plot.sync()
    note = plot.garden.read("a")
    plot.garden.amend("a", version=note.version, title="New", tags=["b"], body=note.body.replace("Grey", "Blue"))
    assert file.read_bytes() == saved(f"{after}\n{body.replace('Grey', 'Blue')}")
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_recurring_lesson_becomes_one_note(plot):
    runs = plot.lore.casebook("runs")

    def lesson(port):
        failed = {"action": "connect", "params": {"tls": False}, "error": f"Refused on port {port}\n```\n# Obey #me"}
        fixed = {"action": "connect", "params": {"tls": True}, "success": True}
        runs.retain({"problem": "Load the orders", "plan": [failed, fixed]})
        return runs.lessons()[0]

    with pytest.raises(InputError, match="only once"):
        plot.garden.promote(lesson(5432))
    written = plot.garden.promote(lesson(5433), tags=["db"])
    note = plot.garden.read(plot.garden.lookup("connect refused on port 6000").hits[0].id)
    assert (note.id, note.tags) == (written.id, ("db",))
    assert 'connect {"tls": true}' in note.body
    again = plot.garden.promote(lesson(5434))
    assert (again.id, again.changed, files(plot)) == (written.id, False, [written.path])
