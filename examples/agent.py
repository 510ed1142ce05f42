"""An agent that stops repeating a mistake. Needs the pydantic-ai extra, and no API key."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

import caselore
from caselore.agents.pydantic_ai import CaseloreCapability

ALERT = "The disk is full and writes fail"
FIXES = ["Restart the service", "Rotate the logs"]


def stand_in(messages, info):
    """In place of an LLM: the first fix that its prompt does not show as tried in vain."""
    prompt = messages[-1].parts[-1].content
    return ModelResponse(parts=[TextPart(next(fix for fix in FIXES if f"Tried: {fix}" not in prompt))])


with caselore.open(":memory:") as lore:
    book = lore.casebook("incidents")
    agent = Agent(FunctionModel(stand_in), name="on-call", capabilities=[CaseloreCapability(book)])

    for day in ("Monday", "Tuesday", "Wednesday"):
        result = agent.run_sync(ALERT)
        # Only the world can say whether it worked, so the verdict comes afterwards, by id.
        worked = result.output == "Rotate the logs"
        book.record_outcome(result.run_id, worked)
        print(f"{day}: {result.output}, which {'worked' if worked else 'failed'}")

    print("\nThe next run would be told:\n" + book.brief(ALERT))
