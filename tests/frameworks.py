"""One scripted agent in each real framework, behind one interface, so that a promise is tested in them all."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from pydantic import BaseModel

TOKENS = 10  # For each reply.


class Quote(BaseModel):
    pounds: int


class Bash(NamedTuple):
    """A reply that calls the tool."""

    command: str


@dataclass
class Script:
    """A model's replies: text, a `Quote`, a `Bash` call, or an exception to raise. It keeps each request, as texts."""

    replies: list
    name: str = "scripted"
    requests: list = field(default_factory=list)

    def reply(self, texts):
        self.requests.append([text for text in texts if text])
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply


class Result(NamedTuple):
    output: object
    info: dict
    history: str


class Framework:
    """`shell` is the tool's behaviour. `earlier` are the user's earlier turns."""

    def __init__(self, mode):
        self.mode = mode
        self.commands = []

    def run(
        self, book, prompt, script, *, shell=lambda command: "ok", output=str, earlier=(), candidates=(), **options
    ):
        def bash(command: str) -> str:
            """Run a command."""
            self.commands.append(command)
            return shell(command)

        if candidates:
            options["candidates"] = {candidate.name: self.model(candidate) for candidate in candidates}
        turns = [turn for text in earlier for turn in ({"role": "user", "content": text}, ASKING_BACK)]
        return self.invoke(book, options, self.model(script), bash, output, turns, prompt)


ASKING_BACK = {"role": "assistant", "content": "Shall I proceed?"}


class LangChain(Framework):
    def model(self, script):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult

        class Model(BaseChatModel):
            model_name: str
            _llm_type = "scripted"

            def bind_tools(self, tools, **options):
                return self

            def _generate(self, messages, *rest, **options):
                reply = script.reply(str(message.text) for message in messages)
                message = AIMessage(reply if isinstance(reply, str) else "")
                message.usage_metadata = {"input_tokens": TOKENS, "output_tokens": 0, "total_tokens": TOKENS}
                if not isinstance(reply, str):
                    name, args = ("bash", reply._asdict()) if isinstance(reply, Bash) else ("Quote", reply.model_dump())
                    message.tool_calls = [
                        {"name": name, "args": args, "id": f"{script.name}-{len(script.requests)}", "type": "tool_call"}
                    ]
                return ChatResult(generations=[ChatGeneration(message=message)])

        return Model(model_name=script.name)

    def invoke(self, book, options, model, bash, output, turns, prompt):
        from langchain.agents import create_agent
        from langchain.agents.structured_output import ToolStrategy

        from caselore.agents.langchain import CaseloreMiddleware

        structure = None if output is str else ToolStrategy(output)
        agent = create_agent(model, [bash], response_format=structure, middleware=[CaseloreMiddleware(book, **options)])
        asked = {"messages": [*turns, {"role": "user", "content": prompt}]}
        state = agent.invoke(asked) if self.mode == "sync" else asyncio.run(agent.ainvoke(asked))
        answer = state["messages"][-1].content if output is str else state["structured_response"]
        return Result(answer, state["caselore"], str(state["messages"]))


class PydanticAI(Framework):
    def model(self, script):
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai.usage import RequestUsage

        def respond(messages, info):
            reply = script.reply(str(getattr(part, "content", "")) for message in messages for part in message.parts)
            if isinstance(reply, str):
                part = TextPart(reply)
            else:
                name, args = (
                    ("bash", reply._asdict()) if isinstance(reply, Bash) else ("final_result", reply.model_dump())
                )
                part = ToolCallPart(name, args)
            return ModelResponse([part], usage=RequestUsage(input_tokens=TOKENS))

        return FunctionModel(respond, model_name=script.name)

    def invoke(self, book, options, model, bash, output, turns, prompt):
        from pydantic_ai import Agent
        from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart

        from caselore.agents.pydantic_ai import CaseloreCapability

        agent = Agent(model, tools=[bash], output_type=output, capabilities=[CaseloreCapability(book, **options)])
        history = [
            ModelRequest.user_text_prompt(turn["content"])
            if turn["role"] == "user"
            else ModelResponse([TextPart(turn["content"])])
            for turn in turns
        ]

        async def main():
            return await agent.run(prompt, message_history=history)

        result = asyncio.run(main())
        return Result(result.output, result.response.metadata["caselore"], str(result.all_messages()))


class OpenAIAgents(Framework):
    def model(self, script):
        from agents import Usage
        from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

        def respond(call):
            reply = script.reply(_text(item.get("content") or item.get("output") or "") for item in call.input)
            if isinstance(reply, Bash):
                return [function_call("bash", reply._asdict(), call_id=f"call-{script.name}-{len(script.requests)}")]
            return [assistant_message(reply if isinstance(reply, str) else json.dumps(reply.model_dump()))]

        usage = Usage(requests=1, input_tokens=TOKENS, total_tokens=TOKENS)
        return ScriptedModel([ModelStep.respond(respond) for _ in script.replies], default_usage=usage)

    def invoke(self, book, options, model, bash, output, turns, prompt):
        from agents import Agent, RunConfig, function_tool

        from caselore.agents.openai_agents import CaseloreRunner

        runner, agent = (
            CaseloreRunner(book, **options),
            Agent("scripted", model=model, tools=[function_tool(bash)], output_type=output),
        )
        asked, config = [*turns, {"role": "user", "content": prompt}], RunConfig(tracing_disabled=True)

        async def main():
            if self.mode != "streamed":
                return await runner.run(agent, asked, run_config=config)
            result = runner.run_streamed(agent, asked, run_config=config)
            assert [event async for event in result.stream_events()]
            return result

        result = asyncio.run(main())
        return Result(result.final_output, result.caselore, str(result.to_input_list()))


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


FRAMEWORKS = {
    "langchain-sync": ("langchain", LangChain),
    "langchain-async": ("langchain", LangChain),
    "pydantic_ai-async": ("pydantic_ai", PydanticAI),
    "openai_agents-async": ("agents.testing", OpenAIAgents),
    "openai_agents-streamed": ("agents.testing", OpenAIAgents),
}


def load(name):
    package, kind = FRAMEWORKS[name]
    pytest.importorskip(package)
    return kind(name.rpartition("-")[2])
