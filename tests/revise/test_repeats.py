from random import Random

import pytest


@pytest.mark.parametrize("shared", ["wording", "meta", "subject"])
def test_a_task_is_never_predicted_from_its_own_repeats(memory, shared):
    """Each task has a random plan, so only a twin could foretell it."""
    rng, book = Random(0), memory.casebook("runs")
    for task in range(30):
        actions = rng.sample("abcdefgh", 3)
        params = {"order_id": f"o{task}"} if shared == "subject" else {}
        book.retain_many(
            {
                "id": f"{task}-{trial}",
                "problem": f"job{task}" + ("" if shared == "wording" else f" take{task}x{trial}"),
                "meta": {"task": task} if shared == "meta" else {},
                "plan": [{"action": action, "params": params} for action in actions],
            }
            for trial in range(3)
        )
    evaluation = book.evaluate("adapt", method="folds")
    assert evaluation.score < 0.4
    assert any("repeats of 30 tasks. Each task was kept in one fold" in note for note in evaluation.notes)
