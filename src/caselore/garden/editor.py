"""Writing notes: a new file or a change to one, inside the folder only, atomically and never over a newer edit."""

import codecs
import json
import os
import re
import shutil
import unicodedata
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import count
from pathlib import Path
from typing import Any, cast

from caselore import InputError, Lesson, Step, StoreError
from caselore.cases.errors import Argument, Message, quote
from caselore.cases.failures import headline, signature
from caselore.cases.format import abbreviate, pluralize
from caselore.cases.records import Value
from caselore.cases.redaction import mask_credentials
from caselore.garden import entries, folders, frontmatter, index, markup, notes, search
from caselore.garden.entries import GardenMatch
from caselore.garden.folders import HORTORA_PREFIX, file_stem
from caselore.garden.index import GardenHit
from caselore.garden.manifest import content_digest
from caselore.garden.sync import Mirror

# A part of a path that every system can hold: not hidden, and none of Windows' reserved characters or device names.
_PORTABLE_NAME = re.compile(
    r'(?!\.|(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))[^\x00-\x1f\x7f<>:"|?*]{1,200}(?<![. ])', re.IGNORECASE
)
# Coding agents obey files of these names, so one that could write them could give orders to all the others.
_INSTRUCTION_STEMS = {"agents", "agents.override", "claude", "claude.local", "gemini", "skill"}
_MAX_SLUG_BYTES = 80
_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,99}")
# A lesson becomes a note once its error has come up this often, and each quotation from it has at most this size.
_MIN_RECURRENCES, _QUOTED_CHARS = 2, 1_500
_MAX_DUPLICATES = 3
# Another note is a near-duplicate if it is this similar to the start of the new one.
_DUPLICATE_SIMILARITY, _COMPARED_CHARS = 0.4, 2_000


class EditConflictError(InputError):
    """A note's file is not as the caller last saw it, so nothing was written. Read it again, and redo the change."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Written(Value):
    """A note that was written or amended. Searches find it at once.

    Attributes:
        id: Its entry's id.
        path: Its file's path within the folder.
        version: Identifies the file's content now, for a later `Garden.amend`.
        changed: False if the garden already said this, as when a call is repeated.
        duplicates: Other notes that say nearly the same. It is usually better to amend one of them.
        notes: Warnings, such as that a credential was masked.
    """

    id: str
    path: str
    version: str
    changed: bool
    duplicates: tuple[GardenHit, ...]
    notes: tuple[str, ...]


class Editor:
    """Makes one change to a garden's folder. The caller holds the folder's lock, and has just synced."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._book, self._folder = mirror, mirror.book, Path(mirror.folder)
        self._warnings: list[str] = []

    def write(self, body: str, values: Mapping[str, Any], path: str | None) -> Written:
        """Write a new note, with `values` as its front matter. `Garden.write` explains the rest."""
        body, values = self._check_text(body, "body"), self._check_values(values)
        path = None if path is None else self._check_path(path)
        records = self._mirror.manifest.records()
        for match in search.find_named(self._book, values["title"]):
            record = records.get(str(match.case.id))
            if record and path in (None, record.path) and entries.body_of(match.case) == markup.elide_data(body)[0]:
                return self.describe(str(match.case.id), changed=False)

        today = datetime.now(UTC).date().isoformat()
        values.setdefault("submitted", today)
        content = _encode(_with_front_matter(f"---\n---\n\n{body}\n", values))
        path = path or next(name for name in self._new_paths(values) if not os.path.lexists(self._folder / name))
        file = self._folder / path
        new_folders = [parent for parent in file.parents if not parent.exists()]
        with _reporting_failure(path):
            file.parent.mkdir(parents=True, exist_ok=True)
            _create(file, content, path)
        self._mirror.sync()
        present = {record.path: id for id, record in self._mirror.manifest.records().items() if record.present}
        if path not in present:
            with suppress(OSError):
                file.unlink()
                for folder in new_folders:
                    folder.rmdir()
            raise InputError(
                f"The garden leaves out {quote(path)}, by an ignore file or by its name, so no search would find it. "
                "Choose another path."
            )
        return self.describe(present[path], changed=True)

    def promote(self, lesson: Lesson, values: Mapping[str, Any]) -> Written:
        """Write a lesson's note, unless it has one. `Garden.promote` explains the rest."""
        if not isinstance(lesson, Lesson):
            raise InputError(f"Give one of the lessons that Casebook.lessons returns, not {quote(lesson)}.")
        if lesson.count < _MIN_RECURRENCES:
            raise InputError("This error has come up only once. Wait until it recurs, or write a note about it.")
        key = content_digest(f"{lesson.action} {signature(lesson.error)}".encode())[:12]
        records = self._mirror.manifest.records()
        for entry in self._book.scan({"meta.lesson": f"L{key}"}):
            if (record := records.get(str(entry.case.id))) and record.present:
                self._warnings.append("This lesson has a note already. Amend that to add to it.")
                return self.describe(str(entry.case.id), changed=False)
        self._warnings += lesson.notes
        title = abbreviate(f"{lesson.action} fails: {headline(lesson.error)}", 120)
        return self.write(_lesson_body(lesson), {"title": title, "type": "gotcha", **values, "lesson": f"L{key}"}, None)

    def amend(
        self, entry_id: str, version: str | None, body: str | None, append: str | None, values: Mapping[str, Any]
    ) -> Written:
        """Change a note. `Garden.amend` explains the arguments."""
        if body is None and append is None and not values:
            raise InputError("Give something to change: a body, text to append, a title, tags or other front matter.")
        if version is None and (body is not None or values):
            ask = Message("Read the note, and pass its ", Argument("version"))
            raise InputError(ask + " so that nobody's newer edit is lost. Only appending needs none.")
        record = self._mirror.manifest.records().get(entry_id)
        if record is None or not record.present or not (self._folder / record.path).is_file():
            raise EditConflictError(f"Entry {quote(entry_id)} has no file in this folder. Write a new note instead.")
        file = self._check_target(record.path)
        with _reporting_failure(record.path):
            old = folders.read_file(str(self._folder), record.path)
            new = self._amended(old, record.path, body, append, self._check_values(values))
            if new == old:
                return self.describe(entry_id, changed=False)
            if version not in (None, content_digest(old)) or record.digest != content_digest(old):
                raise _conflict(record.path)
            _replace(file, old, new, record.path)
        self._mirror.sync()
        return self.describe(entry_id, changed=True)

    def describe(self, entry_id: str, *, changed: bool) -> Written:
        """The result for a note as it now stands."""
        record, stored = self._mirror.manifest.records()[entry_id], self._book.get(entry_id)
        if stored.status != "active":
            self._warnings.append(f"The entry is {stored.status}, so searches leave it out until it is reinstated.")
        title = entries.title_of(stored.case)
        text = f"{title}\n{entries.body_of(stored.case)}"[:_COMPARED_CHARS]
        others = {"id": {"ne": entry_id}}
        found = search.search_entries(
            self._book, text, limit=_MAX_DUPLICATES, where=others, stack=None, track=False, passage_chars=200
        )
        duplicates = [
            index.to_hit(self._book, match, {})
            for match in cast(tuple[GardenMatch, ...], found.matches)
            if match.similarity >= _DUPLICATE_SIMILARITY or entries.name_key(match.title) == entries.name_key(title)
        ]
        return Written(
            id=entry_id,
            path=record.path,
            version=record.digest,
            changed=changed,
            duplicates=tuple(duplicates),
            notes=tuple(dict.fromkeys([*self._warnings, *record.problems])),
        )

    def _amended(
        self, content: bytes, path: str, body: str | None, append: str | None, values: Mapping[str, Any]
    ) -> bytes:
        """A file's content with the changes made, keeping its line endings, embedded images and all other lines."""
        try:
            original = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8, and amending it could damage it. Save it as UTF-8 first.") from None
        text, elided = markup.elide_data(unchanged := notes.unix_lines(original))
        if len(content) > folders.MAX_FILE_BYTES or len(text.encode()) > notes.MAX_TEXT_BYTES:
            raise InputError(f"{path} is too long to have been read in full. Split it first.")
        block = frontmatter.locate(text)
        start = markup.skip_imports(text, block.end if block else 0)
        if body is not None:
            # Examples that a person wrote may look like credentials.
            body = self._check_text(body, "body", mask=mask_credentials(text) == text)
            if body.strip() != text[start:].strip():
                text = f"{text[:start].rstrip()}\n\n{body}\n".lstrip("\n")
        if append is not None:
            append = self._check_text(append, "append")
            if not text.rstrip().endswith(f"\n\n{markup.elide_data(append)[0]}"):
                text = f"{text.rstrip()}\n\n{append}\n".lstrip("\n")
        if values:
            text = _with_front_matter(text, values)
        _encode(text)
        if (text := markup.restore_data(text, elided)) == unchanged:
            return content
        mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        return mark + (text.replace("\n", "\r\n") if "\r\n" in original else text).encode()

    def _check_text(self, text: object, name: str, *, mask: bool = True) -> str:
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"A note's {name} must be some text, not {quote(text)}.")
        if len(text) > folders.MAX_FILE_BYTES or re.search("[\0\ud800-\udfff]", text):
            raise InputError(f"A note's {name} must be valid Unicode, with no NUL, and fit in one file.")
        text = notes.unix_lines(text).lstrip("\n").rstrip()
        masked = mask_credentials(text) if mask else text
        if masked != text:
            self._warnings.append("Something that looked like a credential was masked.")
        return masked

    def _check_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Front matter as the plain values that any syntax can hold."""
        checked: dict[str, Any] = {}
        for key, value in values.items():
            if not isinstance(key, str) or not _KEY.fullmatch(key):
                raise InputError(f"A front matter key is made of letters, digits, _ and -, not {quote(key)}.")
            if (key := notes.normalize_key(key)) == "id":
                raise InputError("A note's id comes from its file. To set one, edit the file.")
            if key == "title":
                value = notes.as_line(self._check_text(value, "title"))
                if len(value or "") > notes.MAX_TITLE_CHARS:
                    raise InputError(
                        f"A title has at most {notes.MAX_TITLE_CHARS} characters. Put the rest in the body."
                    )
            if key == "tags" and isinstance(value, str):
                value = notes.as_list(value)
            if isinstance(value, list | tuple | set | frozenset):
                members = sorted(value, key=str) if isinstance(value, set | frozenset) else value
                checked[key] = [self._check_scalar(member, key) for member in members]
            else:
                checked[key] = None if value is None else self._check_scalar(value, key)
        return checked

    def _check_scalar(self, value: object, key: str) -> Any:
        if isinstance(value, date):
            return value.isoformat()
        if isinstance(value, bool) or (isinstance(value, int | float) and abs(value) < 1e15):
            return value
        return self._check_text(value, key)

    def _new_paths(self, values: Mapping[str, Any]) -> Iterator[str]:
        """Paths for a new note: in its domain's subfolder if there is one, and named as the garden's notes are."""
        domain = (notes.as_line(values.get("domain")) or "").casefold()
        paths = self._present_paths()
        subfolders = {path.partition("/")[0] for path in paths if "/" in path}
        prefix = next((f"{name}/" for name in sorted(subfolders) if name.casefold() == domain), "")
        if self._has_hortora_names():
            yield from (f"{prefix}GE-{datetime.now(UTC):%Y%m%d}-{uuid.uuid4().hex[:6]}.md" for _ in count())
        words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", values["title"]).lower())
        slug = "-".join(words).encode()[:_MAX_SLUG_BYTES].decode(errors="ignore").strip("-")
        if not _PORTABLE_NAME.fullmatch(slug) or slug in (*_INSTRUCTION_STEMS, *entries.INDEX_STEMS, "readme"):
            slug = f"{slug}-note".lstrip("-")
        # The name of a deleted note would bring back that note's ratings.
        used = {record.path for record in self._mirror.manifest.records().values()}
        names = (f"{prefix}{slug}{f'-{number}' if number > 1 else ''}.md" for number in count(1))
        yield from (name for name in names if name not in used)

    def _present_paths(self) -> list[str]:
        return [record.path for record in self._mirror.manifest.records().values() if record.present]

    def _has_hortora_names(self) -> bool:
        paths = self._present_paths()
        return bool(paths) and all(file_stem(path).startswith(HORTORA_PREFIX) for path in paths)

    def _check_path(self, path: object) -> str:
        """A caller's path for a new note, with slashes and an extension."""
        parts = os.fspath(path).replace("\\", "/").split("/") if isinstance(path, str | Path) else [""]
        if not all(_PORTABLE_NAME.fullmatch(part) and part.isprintable() for part in parts):
            raise InputError(
                f'A note\'s path lies inside the garden, such as "db/locks.md", with no part that is hidden or that '
                f"Windows forbids. {quote(path)} does not."
            )
        name = "/".join(parts) + ("" if parts[-1].lower().endswith(folders.SUFFIXES) else ".md")
        hides_others = self._present_paths() and not self._has_hortora_names()
        if (
            parts[-1].startswith(HORTORA_PREFIX)
            and hides_others
            and not self._mirror.manifest.header().get("all_notes")
        ):
            raise InputError("A file named GE-* would make the garden leave out all other notes. Choose another name.")
        self._check_target(name)
        return name

    def _check_target(self, path: str) -> Path:
        """The file at a path, if it may be written."""
        file = self._folder / path
        if os.path.normcase(os.path.realpath(file)) != os.path.normcase(file):
            raise InputError(f"{quote(path)} goes through a link, which could lead out of the garden.")
        if file_stem(path).lower() in _INSTRUCTION_STEMS:
            raise InputError(f"Coding agents take {quote(path)} as their instructions, so it is only edited by hand.")
        return file


def _lesson_body(lesson: Lesson) -> str:
    """A lesson as a symptom and a fix. What the tools said is quoted as code, so none of it is read as markdown."""
    cases = ", ".join(json.dumps(match.case.id, ensure_ascii=False) for match in lesson.precedents)
    parts = ["## Symptom", _code_block(lesson.error), "The call that failed:", _quote_step(lesson.failed), "## Fix"]
    parts.append(_code_block(lesson.text))
    if lesson.fix:
        parts += ["The call that worked:", _quote_step(lesson.fix)]
    return "\n\n".join([*parts, f"This came up {pluralize(lesson.count, 'time')}, as in the cases {cases}."])


def _quote_step(step: Step) -> str:
    return _code_block(f"{step.action} {json.dumps(dict(step.params), ensure_ascii=False) if step.params else ''}")


def _code_block(text: str) -> str:
    text = abbreviate(text.replace("\0", "").strip(), _QUOTED_CHARS)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _with_front_matter(text: str, values: Mapping[str, Any]) -> str:
    """A note with these keys set, or removed if None. What is written is read back, to check that it says the same."""
    if (block := frontmatter.locate(text)) is None:
        return _with_front_matter(f"---\n---\n\n{text}", values)
    keys = frontmatter.update(text[block.start : block.stop], block.syntax, values)
    old, new = notes.read(text.encode()).front_matter, text[: block.start] + keys + text[block.stop :]
    expected, found = {**old, **values}, notes.read(_encode(new)).front_matter
    if any(found.get(key) != expected.get(key) for key in {*found, *expected}):
        raise InputError("This front matter cannot be written without changing its meaning. Edit the file by hand.")
    return new


def _encode(text: str) -> bytes:
    content = text.encode()
    if len(content) > folders.MAX_FILE_BYTES or len(markup.elide_data(text)[0].encode()) > notes.MAX_TEXT_BYTES:
        raise InputError(f"A note has at most {notes.MAX_TEXT_BYTES:,} bytes of text. Split it.")
    return content


def _conflict(path: str) -> EditConflictError:
    return EditConflictError(f"{path} has changed since it was read. Read it again, and redo your change on that text.")


# Atomic writes: a reader sees the old file or the new one, whenever the writer stops


def _create(file: Path, content: bytes, path: str) -> None:
    with _draft(file, content) as draft:
        try:
            try:
                # Unlike a rename, a link fails if the name is taken.
                os.link(draft, file)
            except FileExistsError:
                raise
            except OSError:
                # Some file systems have no links, so the name is claimed first.
                file.touch(exist_ok=False)
                os.replace(draft, file)
        except FileExistsError:
            raise EditConflictError(f"{path} exists already. Amend that note, or choose another path.") from None


def _replace(file: Path, old: bytes, new: bytes, path: str) -> None:
    if not os.access(file, os.W_OK):
        raise InputError(f"{path} is read-only.")
    with _draft(file, new) as draft:
        shutil.copymode(file, draft)
        # A person's editor does not take the folder's lock, so look once more at the last moment.
        if file.read_bytes() != old:
            raise _conflict(path)
        os.replace(draft, file)


@contextmanager
def _draft(file: Path, content: bytes) -> Iterator[Path]:
    """A hidden file beside `file`, with the content safely on disk."""
    draft = file.with_name(f".caselore-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _reporting_failure(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"{path} could not be written ({error.strerror}). No note was changed.") from None
