def test_tune_shows_what_it_learned_and_untune_takes_it_back(cli, tries):
    assert "stores nothing" in cli(f"tune route --from {tries} --id task")
    cli(f"import {tries} --id task")
    ask = "route kind=code a=0.5 b=0.5 c=0.5"
    before = cli.json(ask)["options"]
    lines = cli("tune route").splitlines()
    assert any("before" in line and "after" in line for line in lines)
    assert lines[next(at for at, line in enumerate(lines) if "learned" in line) + 1].startswith("kind ")
    assert cli.json(ask)["options"] != before
    assert [cli.json("untune route")["untuned"] for _ in range(2)] == [True, False]
    assert cli.json(ask)["options"] == before


def test_evaluate_takes_a_method_and_a_file(cli):
    ask = "evaluate calibrate --from jobs.csv --date date --result cost --result days"
    assert [cli.json(ask, "--method", each)["method"] for each in ("replay", "folds")] == ["replay", "folds"]
    assert "median" in cli(ask)
    assert "folds" in cli(ask, "--method", "fold", code=1)
