import os
import shutil
import subprocess
import sys
import threading

import pytest

import caselore
from caselore import InputError, NotFoundError
from caselore.garden import Garden

POOL = "# Pool\n\nThe connection pool runs dry when a handler forgets to close its cursor."
CACHE = "# Cache\n\nThe cache serves old prices after a deploy."


def test_sync_follows_additions_edits_and_deletions(plot):
    plot.write("a.md", POOL)
    second = plot.write("b.md", CACHE)
    assert plot.sync() == {"added": 2}
    assert plot.sync() == {"unchanged": 2}
    plot.write("a.md", POOL + " Zebra.")
    second.unlink()
    assert plot.sync() == {"changed": 1, "removed": 1}
    assert plot.ids("zebra prices") == ["a"]
    assert plot.sync() == {"unchanged": 1}


def test_sync_writes_nothing_to_the_folder(plot):
    plot.write("x/a.md", POOL)

    def state():
        return {path: path.stat().st_ctime_ns for path in [plot.folder, *plot.folder.rglob("*")]}

    before = state()
    plot.sync()
    assert state() == before


def test_unchanged_files_are_not_opened_but_an_edit_that_keeps_size_and_time_is_seen(plot, monkeypatch):
    file = plot.write("a.md", "alpha")
    monkeypatch.setattr("time.time_ns", lambda: file.stat().st_ctime_ns + 10**10)
    plot.sync()
    with monkeypatch.context() as patch:
        patch.delattr("caselore.garden.folders.read_file")
        assert plot.sync() == {"unchanged": 1}
    was = file.stat()
    while file.stat().st_ctime_ns == was.st_ctime_ns:
        file.write_text("gamma")
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert plot.sync() == {"changed": 1}


@pytest.mark.parametrize("front", [{}, {"id": "a"}])
def test_touch_line_endings_rename_and_branch_switch_keep_history_and_revision(plot, front):
    file = plot.write("x/a.md", POOL, **front)
    plot.sync()
    plot.book.record_feedback("a", False, context="pool")
    file.write_bytes(content := file.read_bytes().replace(b"\n", b"\r\n"))
    assert plot.sync() == {"unchanged": 1}
    file = file.rename(file.with_name("b.md"))
    assert plot.sync() == {"renamed": 1}
    file.unlink()
    assert plot.sync() == {"removed": 1}
    assert plot.ids("pool") == []
    plot.write("x/c.md", content)
    assert plot.sync() == {"restored": 1}
    (match,) = plot.garden.search("pool").matches
    assert (match.case.id, match.feedback_count, match.revision) == ("a", 1, 1)
    assert plot.garden.entry("a").path == "x/c.md"
    assert plot.garden.entry("c.md").id == "a"


def test_a_note_renamed_and_edited_at_once_keeps_its_id_and_an_unrelated_one_gets_its_own(plot):
    files = plot.write("a.md", POOL), plot.write("b.md", CACHE)
    plot.sync()
    for file in files:
        file.unlink()
    plot.write("pool.md", POOL + " Use a with block.")
    plot.write("other.md", "# Cache\n\nWarm it before traffic arrives, from yesterday's log.")
    assert plot.sync() == {"renamed": 1, "added": 1, "removed": 1}
    assert (plot.ids("block"), plot.ids("traffic")) == (["a"], ["other"])


def test_a_new_note_under_a_renamed_notes_old_name_does_not_take_its_history(plot):
    file = plot.write("a.md", POOL)
    plot.sync()
    file.rename(file.with_name("b.md"))
    plot.sync()
    plot.write("a.md", CACHE)
    assert plot.sync() == {"unchanged": 1, "added": 1}
    assert (plot.ids("cursor"), plot.ids("prices")) == (["a"], ["a-2"])


def test_a_status_that_a_person_set_outlasts_edits_and_absence(plot):
    files = [plot.write(f"{name}.md", f"{POOL} {name}") for name in "abc"]
    plot.sync()
    plot.book.retire("a", "Wrong")
    plot.book.supersede("b", "c")
    for file in files:
        file.unlink()
    plot.sync()
    for name in "abc":
        plot.write(f"{name}.md", f"{CACHE} {name}")
    assert plot.sync() == {"restored": 3}
    assert [plot.book.get(name).status for name in "abc"] == ["retired", "superseded", "active"]


def test_an_erased_entry_does_not_break_a_sync(plot):
    file = plot.write("a.md", POOL)
    plot.sync()
    plot.book.erase("a")
    plot.sync()
    assert plot.ids("pool") == []
    file.unlink()
    assert plot.sync() == {"removed": 1}


def test_a_duplicate_id_stays_with_its_first_file_and_passes_on_when_that_goes(plot):
    first = plot.write("z.md", POOL, id="GE-1")
    plot.sync()
    plot.write("copy.md", CACHE, id="GE-1")
    assert 'z.md has the id "GE-1" too' in plot.problems()["copy.md"]
    assert plot.sync() == {"unchanged": 2}
    assert (plot.ids("cursor"), plot.ids("prices")) == (["GE-1"], ["copy"])
    first.unlink()
    assert plot.problems() == {}
    assert plot.ids("cursor prices") == ["GE-1"]


def test_files_of_one_name_are_separate_entries(plot):
    plot.write("a/README.md", POOL)
    plot.write("b/README.md", CACHE)
    assert plot.problems() == {}
    assert (plot.ids("cursor"), plot.ids("prices")) == (["README"], ["b/README"])


def test_a_namesake_takes_no_history_but_a_note_moved_and_edited_keeps_it(plot):
    file = plot.write("alpha/README.md", POOL)
    plot.sync()
    plot.book.record_feedback("README", False)
    file.unlink()
    plot.write("kafka/README.md", CACHE)
    assert plot.sync() == {"added": 1, "removed": 1}
    plot.write("alpha/README.md", POOL)
    plot.sync()
    file.unlink()
    plot.write("beta/README.md", POOL.replace("# Pool", "# Pools"))
    assert plot.sync() == {"renamed": 1, "unchanged": 1}
    counts = {each.case.id: each.feedback_count for each in plot.garden.search("cursor prices").matches}
    assert counts == {"README": 1, "kafka/README": 0}


@pytest.mark.parametrize("path", ["GE-1.md", "GE-2.md"])
def test_a_new_id_supersedes_the_old_one_which_keeps_its_history_and_can_return(plot, path):
    file = plot.write("GE-1.md", POOL, id="GE-1")
    plot.sync()
    plot.book.record_feedback("GE-1", True)
    plot.book.cite("GE-1", "acme/api#1")
    file.unlink()
    file = plot.write(path, POOL, id="GE-2")
    assert plot.sync() == {"added": 1, "removed": 1}
    assert (plot.book.get("GE-1").status, plot.ids("pool")) == ("superseded", ["GE-2"])
    assert [each.case_id for each in plot.book.citations()] == ["GE-1"]
    file.unlink()
    plot.write("GE-1.md", POOL, id="GE-1")
    plot.sync()
    assert [(match.case.id, match.feedback_count) for match in plot.garden.search("pool").matches] == [("GE-1", 1)]


def test_an_id_never_holds_the_separator_of_lists_of_ids(plot):
    plot.write("a|b c.md", POOL, type="gotcha")
    plot.write("d.md", CACHE, id="x|y")
    assert list(plot.problems()) == ["d.md"]
    assert sorted(plot.ids("cursor prices")) == ["a-b c", "d"]


def test_a_ge_file_that_hides_other_notes_is_reported_until_someone_chooses(plot):
    plot.write("a.md", POOL)
    plot.sync()
    plot.write("GE-turbines.md", "Blades")
    assert "leaves out 1 of" in plot.problems()["GE-turbines.md"]
    assert plot.problems() == {}
    plot.write("b.md", CACHE)
    problem = plot.problems()["GE-turbines.md"]
    assert "leaves out 2 of" in problem
    assert problem.endswith("sync once with all_notes=True or all_notes=False.")
    Garden(plot.folder, plot.lore, all_notes=False)
    assert plot.problems() == {}
    Garden(plot.folder, plot.lore, all_notes=True)
    Garden(plot.folder, plot.lore).sync()
    assert sorted(plot.ids("cursor prices blades")) == ["GE-turbines", "a", "b"]


def test_only_ge_files_count_where_there_are_some(plot):
    for path in ("jvm/GE-1.md", "README.md", "_summaries/jvm/GE-1.md", "_index/GE-2.md", "labels/GE-3.md"):
        plot.write(path, POOL)
    assert plot.sync() == {"added": 1}
    assert plot.garden.entry("GE-1").path == "jvm/GE-1.md"


def test_hidden_folders_dependencies_and_links_are_left_out(plot, tmp_path):
    for path in ("a.MD", "labels/b.markdown", ".git/c.md", "web/node_modules/d.md", "e.txt", "._a.md"):
        plot.write(path, POOL)
    (tmp_path / "private.md").write_text("outside")
    (plot.folder / "out.md").symlink_to(tmp_path / "private.md")
    (plot.folder / "alias.md").symlink_to("a.MD")
    (plot.folder / "loop").symlink_to(".")
    os.mkfifo(plot.folder / "pipe.md")
    assert list(plot.problems()) == ["out.md"]
    assert sorted(plot.ids("pool outside")) == ["a", "b"]


def test_an_unreadable_file_keeps_its_entry(plot, monkeypatch):
    plot.write("a.md", POOL)
    plot.sync()
    plot.write("a.md", CACHE)

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr("caselore.garden.folders.read_file", refuse)
        assert "Permission denied" in plot.problems()["a.md"]
        assert plot.ids("cursor") == ["a"]
    assert plot.sync() == {"changed": 1}


def test_a_missing_or_unmounted_folder_removes_nothing(plot):
    plot.write("a.md", POOL)
    plot.sync()
    shutil.rmtree(plot.folder)
    with pytest.raises(NotFoundError, match="no folder"):
        plot.sync()
    plot.folder.mkdir()
    plot.book.state["garden"] |= {"device": "another"}
    with pytest.raises(NotFoundError, match="Mount it"):
        plot.sync()
    assert plot.ids("pool") == ["a"]


def test_folders_of_one_name_do_not_collide_and_a_moved_one_keeps_its_history(plot, tmp_path):
    plot.write("a.md", POOL)
    plot.sync()
    plot.book.record_feedback("a", True)
    moved = plot.folder.rename(tmp_path / "moved")
    (other := tmp_path / "other" / "notes").mkdir(parents=True)
    (other / "a.md").write_text(CACHE)
    assert Garden(other, plot.lore).sync().added == 1
    garden = Garden(moved, plot.lore)
    assert (garden.sync().unchanged, garden.book.get("a").feedback_count) == (1, 1)
    clone = shutil.copytree(moved, tmp_path / "clone")
    assert Garden(clone, plot.lore).book is not garden.book
    assert Garden(clone, plot.lore, name=garden.book.name).book is garden.book
    assert Garden(clone, plot.lore).book is garden.book


def test_a_folder_of_other_notes_cannot_take_a_live_gardens_casebook(plot):
    for path in ("a.md", "b.md", "cpp/c.md"):
        plot.write(path, f"{POOL} {path}")
    plot.sync()
    with pytest.raises(InputError, match="lacks most of its notes"):
        Garden(plot.folder / "cpp", plot.lore, name=plot.book.name)
    assert Garden(plot.folder, plot.lore).book is plot.book


def test_a_folder_that_starts_afresh_is_told_where_its_history_is(plot, tmp_path, caplog):
    plot.write("java/a.md", POOL)
    plot.sync()
    clone = shutil.copytree(plot.folder, tmp_path / "clone")
    Garden(clone, plot.lore, name=plot.book.name)
    assert Garden(plot.folder, plot.lore).book is plot.book
    assert not caplog.messages
    Garden(clone / "java", plot.lore)
    assert f'history is in "{plot.book.name}"' in caplog.text


def test_a_casebook_of_other_cases_is_not_taken_over(plot):
    plot.lore.casebook("jobs").retain({"problem": "Leak"})
    with pytest.raises(InputError, match="other cases"):
        Garden(plot.folder, plot.lore, name="jobs")


@pytest.mark.parametrize("step", ["retain_many", "retire", "reinstate"])
def test_a_sync_cut_short_is_made_good_though_the_files_change_back(plot, monkeypatch, step):
    back = plot.write("back.md", "returning")
    plot.sync()
    back.unlink()
    plot.write("edited.md", "before")
    gone = plot.write("gone.md", "leaving")
    plot.sync()
    real = getattr(plot.book, step)

    def crash(*arguments, **options):
        real(*arguments, **options)
        raise KeyboardInterrupt

    added = [plot.write("back.md", "returning"), plot.write("new.md", "fresh")]
    plot.write("edited.md", "afterwards")
    gone.unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(plot.book, step, crash)
        plot.sync()
    for file in added:
        file.unlink()
    plot.write("edited.md", "before")
    plot.write("gone.md", "leaving")
    plot.sync()
    active = {each.case.id: plot.garden.entry(each.case.id).body for each in plot.book.scan({"status": "active"})}
    assert active == {"edited": "before", "gone": "leaving"}


def test_concurrent_syncs_add_each_entry_once(plot, tmp_path):
    for number in range(1_100):
        plot.write(f"{number}.md", f"note {number}")
    script = "import sys, caselore, caselore.garden as g; "
    script += "print(g.Garden(sys.argv[1], caselore.open(sys.argv[2])).sync().added)"
    command = [sys.executable, "-c", script, plot.folder, tmp_path / "garden.db"]
    added = []
    work = [lambda: added.append(plot.garden.sync().added)] * 2
    work += [lambda: added.append(int(subprocess.check_output(command)))] * 2
    threads = [threading.Thread(target=each) for each in work]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(added) == [0, 0, 0, 1_100]
    assert plot.garden.entry("999").path == "999.md"


def test_embedding_can_be_left_for_later(plot):
    def embedder(texts):
        return [[float("pool" in text.lower() or "lake" in text), 0.1] for text in texts]

    plot.write("a.md", POOL)
    plot.write("b.md", CACHE)
    garden, steps = Garden(plot.folder, plot.lore, embedder=embedder), []
    garden.sync(embed=False, progress=lambda *step: steps.append(step))
    assert steps[-1] == (2, 2)
    assert garden.search("lake").matches == ()
    garden.sync()
    assert garden.search("lake").matches[0].case.id == "a"


def test_a_process_without_the_embedder_searches_by_keywords_and_leaves_it_on(plot, tmp_path):
    plot.write("a.md", POOL)
    garden = Garden(plot.folder, plot.lore, embedder=lambda texts: [[1.0] for _ in texts])
    garden.sync()
    with caselore.open(tmp_path / "garden.db") as lore:
        found = Garden(plot.folder, lore).search("cursor")
    assert [match.case.id for match in found.matches] == ["a"]
    assert "keywords alone" in found.notes[0]
    assert plot.ids("lake") == ["a"]


def test_a_named_model_is_kept_until_it_is_turned_off(plot):
    Garden(plot.folder, plot.lore, embedder="default")
    assert Garden(plot.folder, plot.lore).book.schema.problem.embedder == "default"
    assert Garden(plot.folder, plot.lore, embedder=False).book.schema.problem.embedder is None


@pytest.mark.parametrize("old_front", [{}, {"id": "a"}])
@pytest.mark.parametrize(("path", "extra"), [("a.md", ""), ("a.md", " Close it."), ("moved.md", " Close it.")])
def test_a_note_with_a_new_id_keeps_its_ratings(plot, old_front, path, extra):
    plot.write("a.md", POOL + " Restart.", **old_front)
    plot.sync()
    plot.garden.rate("a", False, work_item="ENG-1", reason="Before")
    file = plot.write("a.md", POOL, **old_front)
    plot.sync()
    plot.garden.rate("a", False, retrieval=plot.garden.search("dry pool").id, reason="After")
    old = plot.book.get("a")
    file.unlink()
    plot.write(path, POOL + extra, id="new")
    plot.sync()
    note = plot.garden.read("a")
    assert (note.id, note.usefulness, note.feedback_count) == ("new", old.usefulness, 2)
    failures = [(failure.reason, failure.context, failure.outdated) for failure in note.failures]
    assert failures == [("After", "dry pool", bool(extra)), ("Before", None, True)]
    assert plot.book.usage()[0].outdated_count == 1 + bool(extra)
    assert plot.garden.rate("a", True, work_item="ENG-1").feedback_count == 2


def test_a_new_id_neither_revives_a_retired_note_nor_rates_an_unrelated_one(plot):
    plot.write("a.md", POOL, id="a")
    plot.write("b.md", CACHE, id="b")
    plot.sync()
    plot.book.retire("a", "Wrong")
    plot.garden.rate("b", False)
    plot.write("a.md", POOL, id="a2")
    plot.write("b.md", "# Printers\n\nReplace the toner.", id="b2")
    plot.sync()
    assert (plot.book.get("a2").reason, plot.book.get("b2").feedback_count) == ("Wrong", 0)


def test_reinstating_a_deleted_note_does_not_serve_it(plot):
    file = plot.write("a.md", POOL)
    plot.sync()
    file.unlink()
    plot.sync()
    plot.book.reinstate("a")
    assert (plot.ids("pool"), plot.garden.lookup("pool").hits) == ([], ())
    assert "retired again" in plot.problems()["a.md"]
    assert plot.book.get("a").status == "retired"
    plot.write("a.md", POOL)
    plot.sync()
    assert plot.ids("pool") == ["a"]


def test_a_manifest_of_format_1_gets_its_flags(plot):
    files = [plot.write(f"{name}.md", text) for name, text in (("a", POOL), ("b", CACHE), ("c", "Bare"))]
    plot.sync()
    for file in files[:2]:
        file.unlink()
    plot.sync()
    plot.book.retire("b", "Wrong")
    rows = {id: row[:7] for id, row in plot.book.state["garden.0"].items()}
    rows["c"][4] = ["The file has no front matter. Its text is indexed."]
    plot.book.state["garden.0"] = rows
    plot.book.state["garden"] |= {"reader": None, "version": "old"}
    assert plot.problems() == {}
    assert all(len(row) > 7 for row in plot.book.state["garden.0"].values())
    plot.write("a.md", POOL)
    plot.write("b.md", CACHE)
    plot.sync()
    assert plot.ids("pool cache") == ["a"]


def test_replicas_at_different_paths_share_ratings_and_do_not_undo_each_other(plot, tmp_path):
    for name in ("edited", "moved", "deleted", "renumbered"):
        plot.write(f"{name}.md", f"# {name}\nText of {name}", id=name)
    plot.sync()
    copy = shutil.copytree(plot.folder, tmp_path / "copy")
    other = Garden(copy, plot.lore, replica=True)
    assert other.sync().unchanged == 4
    other.rate("edited", True)
    assert plot.garden.read("edited").feedback_count == 1

    plot.write("edited.md", "Zebra", id="edited")
    plot.write("renumbered.md", "# renumbered\nText of renumbered", id="second")
    (plot.folder / "moved.md").rename(plot.folder / "there.md")
    plot.garden.write("New", "Yak")
    for _ in "12":
        assert (other.sync().unchanged, plot.sync()) == (5, {"unchanged": 5})
    assert sorted(plot.ids("zebra yak renumbered")) == ["edited", "new", "second"]
    assert [problem.path for problem in other.sync().problems] == ["edited.md", "moved.md", "renumbered.md"]

    (plot.folder / "deleted.md").unlink()
    for garden in (plot.garden, other, plot.garden):
        garden.sync()
    shutil.rmtree(copy)
    shutil.copytree(plot.folder, copy)
    assert other.sync().problems == ()
    assert (plot.sync(), plot.ids("deleted")) == ({"unchanged": 4}, [])
