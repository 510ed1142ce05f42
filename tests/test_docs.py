"""The README and the manual are run as they are written, and the reference leaves nothing unexplained."""

import dataclasses
import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from promises import surface

from caselore.cases import limits
from caselore.operations import docstring_sections, section_entries

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
PUBLIC_MODULES = surface.MODULES + surface.ADAPTERS


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def program(page):
    """A page's `python` blocks and then its `sh` blocks, as one program, since starting a process is the main cost."""
    commands = [shlex.split(line) for block in blocks(page, "sh") for line in block.splitlines()]
    assert all(command[0] == "caselore" for command in commands), "Other commands go in a console block."
    calls = [f"assert caselore.cli.main({command[1:]!r}) == 0, {shlex.join(command)!r}" for command in commands]
    return "\n".join([*blocks(page, "python"), *(["import caselore.cli"] if calls else []), *calls])


@pytest.fixture
def python(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("CASELORE_DB", str(tmp_path / "docs.db"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PYTHONUTF8", "1")

    def run(*words):
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_examples_run(page, python):
    output = python("-c", program(page))
    if page.name == "tutorial.md":
        assert [shown for shown in blocks(page, "text") if shown not in output] == []


def test_readme_commands_print_what_the_readme_shows(python):
    commands = re.findall(r"\.venv/bin/(caselore .*)", README.read_text(encoding="utf-8"))
    assert "Fixed by" in blocks(README, "text")[0]
    for command, output in zip(commands, blocks(README, "text"), strict=True):
        assert output in python("-m", *shlex.split(command))


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_first_page_links_to_every_other():
    index = (DOCS / "index.md").read_text(encoding="utf-8")
    others = [page.relative_to(DOCS).as_posix() for page in PAGES[1:] if page.name != "index.md"]
    assert [name for name in others if f"({name})" not in index] == []


def test_every_limit_is_documented():
    page = (DOCS / "reference" / "limits.md").read_text(encoding="utf-8")
    stated = {name: value for name, value in vars(limits).items() if name.isupper() and isinstance(value, int)}
    assert [name for name, value in stated.items() if f"{value:,}" not in page] == []


def test_the_reference_has_every_public_module():
    page = (DOCS / "reference" / "python.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^::: caselore(.*)", page, re.MULTILINE)) == set(PUBLIC_MODULES)


def explained(thing):
    """The names under "Args" or "Attributes" for a function or class, or for the typed options that it takes."""
    documented = [thing]
    if inspect.isclass(thing):
        documented = [*thing.__mro__, thing.__init__]
    function = thing.__init__ if inspect.isclass(thing) else thing
    for hint in getattr(function, "__annotations__", {}).values():
        if typing.get_origin(hint) is typing.Unpack:
            (options,) = typing.get_args(hint)
            documented += [options, *getattr(options, "__orig_bases__", ())]
    sections = [docstring_sections(each) for each in documented]
    return {
        name.lstrip("*")
        for section in sections
        for title in ("Args", "Attributes")
        for name, text in section_entries(section.get(title, "")).items()
        if text
    }


def test_every_public_parameter_and_field_is_explained():
    unexplained = {}
    for path, parts in surface.python(PUBLIC_MODULES):
        if not re.fullmatch(r"[\w.]+(\(\))?", path):
            continue
        thing = pkgutil.resolve_name(path.removesuffix("()"))
        if path.endswith("()") and inspect.ismodule(thing):  # A function that has its module's name.
            thing = getattr(thing, thing.__name__.rpartition(".")[2])
        if path.endswith("()"):
            names = [re.sub(r"^\d+:|=$", "", part) for part in parts]
        elif dataclasses.is_dataclass(thing):
            names = [field.name for field in dataclasses.fields(thing) if field.name in parts]
        else:
            continue
        if missing := sorted(set(names) - explained(thing)):
            unexplained[path] = missing
    assert not unexplained, "\n".join(f"{path}: {names}" for path, names in unexplained.items())
