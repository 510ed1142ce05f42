import pytest

import caselore
from caselore.garden import Garden


class Plot:
    """A folder of notes and its garden."""

    def __init__(self, folder, lore):
        folder.mkdir()
        self.folder, self.lore, self.garden = folder, lore, Garden(folder, lore)
        self.book = self.garden.book

    def write(self, path, body="", **front):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        head = "".join(f"{key}: {value}\n" for key, value in front.items())
        file.write_bytes(body if isinstance(body, bytes) else (f"---\n{head}---\n{body}" if front else body).encode())
        return file

    def sync(self):
        """The counts that are not 0."""
        return {kind: n for kind, n in self.garden.sync().to_dict().items() if n and kind != "problems"}

    def problems(self):
        return {each.path: each.message for each in self.garden.sync().problems}

    def ids(self, text, **options):
        return [match.case.id for match in self.garden.search(text, **options).matches]


@pytest.fixture
def plot(tmp_path):
    with caselore.open(tmp_path / "garden.db") as lore:
        yield Plot(tmp_path / "notes", lore)
