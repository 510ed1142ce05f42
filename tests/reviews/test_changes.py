import pytest

from caselore import InputError
from caselore.reviews import Reviews


def features(memory, *files):
    reviews = Reviews(memory, "changes")
    reviews.retain_many([{"id": "1", "files": files}])
    return reviews.book.get("1").case.features


@pytest.mark.parametrize(
    ("path", "module"),
    [
        ("connect/runtime/src/main/java/org/App.java", "connect/runtime"),
        ("connect/runtime/src/test/java/org/AppTest.java", "connect/runtime"),
        ("connect/runtime/pom.xml", "connect/runtime"),
        ("src/main/java/org/App.java", "."),
        ("src/shop/cart/items/list.py", "src/shop/cart"),
        ("shop/cart/items/list.py", "shop/cart"),
        ("cmd/api/main.go", "cmd/api"),
        ("internal/store/sql/rows.go", "internal/store"),
        ("packages/ui/src/button.tsx", "packages/ui"),
        ("packages/ui/package.json", "packages/ui"),
        ("packages/@shop/ui/index.js", "packages/@shop/ui"),
        ("src/components/cart/List.jsx", "src/components"),
        ("docs/guide/start.md", "docs"),
        ("./README.md", "."),
    ],
)
def test_modules_follow_each_layout(memory, path, module):
    assert features(memory, path)["modules"] == [module]


@pytest.mark.parametrize(
    ("path", "languages", "tests", "config"),
    [
        ("a/store_test.go", ["go"], True, False),
        ("a/Button.spec.tsx", ["typescript"], True, False),
        ("a/test_cart.py", ["python"], True, False),
        ("a/latest.py", ["python"], False, False),
        ("a/pom.xml", ["xml"], False, True),
        (".github/workflows/ci.yml", ["yaml"], False, True),
        ("Dockerfile", [], False, True),
    ],
)
def test_languages_tests_and_config_are_told_from_the_path(memory, path, languages, tests, config):
    found = features(memory, path)
    assert (found["languages"], found["tests"], found["config"]) == (languages, tests, config)


def test_the_devtown_preset_is_its_five_part_measure(memory):
    reviews = Reviews(memory, "changes", preset="devtown")
    reviews.retain_many([{"files": ["api/src/A.java", "web/src/b.ts"], "additions": 40, "author": "dev", "title": "x"}])
    (found,) = reviews.advise(
        ["api/src/A.java", "api/src/C.java"], additions=6, deletions=4, author="dev", title="x"
    ).precedents
    assert found.similarity == pytest.approx((1.5 / 2 + 1 / 3 + 10 / 40 + 0.5 / 2 + 0.5) / 4.5)


def test_weights_change_the_advice_and_are_stored(lore):
    past = [{"id": "title", "title": "Retry uploads", "files": ["a.py"]}, {"id": "file", "files": ["b.py"]}]
    Reviews(lore, "changes").retain_many(past)

    def nearest(**chosen):
        return Reviews(lore, "changes", **chosen).advise(["b.py"], title="Retry uploads").precedents[0].id

    assert [nearest(), nearest(weights={"paths": 9}), nearest(), nearest(preset="default")] == [
        "title",
        "file",
        "file",
        "title",
    ]


@pytest.mark.parametrize(
    "chosen",
    [
        {"preset": "devtwon"},
        {"weights": {"path": 1}},
        {"weights": {"paths": -1}},
        {"weights": dict.fromkeys(["paths", "title", "author"], 0)},
    ],
)
def test_a_bad_choice_is_refused(memory, chosen):
    with pytest.raises(InputError):
        Reviews(memory, "changes", **chosen)
