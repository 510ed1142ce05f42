"""What a file's path says: its module, its language, and whether it is a test or configuration."""

import re

ROOT = "."
# Directories whose children are the modules: JavaScript workspaces, Go's conventions, Cargo workspaces.
_HOLDERS = frozenset({"packages", "apps", "libs", "services", "modules", "plugins", "crates", "cmd", "pkg", "internal"})
_SOURCE_SETS = re.compile(r"main|test|it|jmh|testFixtures|\w+(Test|Main)")
_JVM = frozenset({"java", "kotlin", "scala", "groovy"})
_SPELLINGS = {
    "c": "c h",
    "c++": "cc cpp cxx hh hpp",
    "c#": "cs",
    "javascript": "js jsx mjs cjs",
    "kotlin": "kt kts",
    "markdown": "md mdx",
    "python": "py pyi pyx",
    "ruby": "rb",
    "rust": "rs",
    "shell": "sh bash zsh",
    "typescript": "ts tsx mts cts",
    "yaml": "yml",
}
_LANGUAGES = {ending: language for language, endings in _SPELLINGS.items() for ending in endings.split()}
_TEST = re.compile(
    r"(^|/)(tests?|__tests__|specs?|testdata|e2e)/|(^|/)(test_[^/]*|conftest\.py)$"
    r"|([._](test|spec)|[a-z0-9](Tests?|IT))\.\w+$"
)
_CONFIG = re.compile(
    r"\.(ya?ml|toml|ini|cfg|conf|properties|gradle|gradle\.kts|lock|tf|config\.\w+)$"
    r"|(^|/)(\.[^/]+|pom\.xml|package(-lock)?\.json|tsconfig[^/]*\.json|go\.(mod|sum)|setup\.py|requirements[^/]*\.txt"
    r"|Dockerfile[^/]*|Makefile|CMakeLists\.txt)$"
)


def module(path: str) -> str:
    """The directory that names the part of the project to which a file belongs.

    >>> module("connect/runtime/src/main/java/App.java"), module("src/shop/cart/items.py"), module("cmd/api/main.go")
    ('connect/runtime', 'src/shop/cart', 'cmd/api')
    """
    folders = path.split("/")[:-1]
    if not folders:
        return ROOT
    if "src" in folders[1:] and folders[0] != "src":
        depth = folders.index("src")
    elif path.endswith(".go") and folders[0] not in _HOLDERS:
        depth = 2
    elif folders[0] in _HOLDERS:
        depth = 3 if folders[1:] and folders[1].startswith("@") else 2
    elif path.endswith("/pom.xml"):
        depth = len(folders)
    elif folders[0] == "src":
        # A build with a single module has only source sets and reversed domain names here.
        if folders[1:] and _SOURCE_SETS.fullmatch(folders[1]) and (language(path) in _JVM or "resources" in folders):
            return ROOT
        depth = 3 if language(path) == "python" else 2
    else:
        depth = 2 if language(path) == "python" else 1
    return "/".join(folders[:depth])


def language(path: str) -> str | None:
    """The language of a file's extension, or the extension itself."""
    stem, _, ending = path.rpartition("/")[2].lower().rpartition(".")
    return _LANGUAGES.get(ending, ending) if stem and ending else None


def is_test(path: str) -> bool:
    return _TEST.search(path) is not None


def is_config(path: str) -> bool:
    return _CONFIG.search(path) is not None
