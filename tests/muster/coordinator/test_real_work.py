"""Files, typed answers and a person in the loop, in a program with no server."""

import pytest
from pydantic import BaseModel, field_validator

from muster import Agent, AgentCoordinator, DeepseekAdapter, File, FileError, StrategyError
from tests.support import documents
from tests.support.scripted_model import calls, dispatches, says
from tests.support.teams import Scripted, team_of
from tests.support.tools import results_in


class City(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def _is_capitalised(cls, name):
        if not name.istitle():
            raise ValueError("Write it with a capital")
        return name


@pytest.fixture
def team(model):
    def of(*names, **options):
        coordinator = AgentCoordinator()
        for name in names:
            served = {"provider": "openai", "base_url": model.url, "api_key": "k", "model": "m"}
            coordinator.register_agent(Agent(name, system_prompt=f"I am {name}.", **served, **options))
        return coordinator

    return of


@pytest.fixture
def made():
    return []


@pytest.fixture
def refund(made):
    def refund(euros: int) -> str:
        made.append(euros)
        return "Paid"

    return refund


def test_a_pydantic_model_is_the_output_and_its_own_validators_count():
    replies = Scripted({"name": "lima"}, '{"name": "Lima"}')
    result = team_of(a=replies).run("Where?", "sequential", output_schema=City)
    assert (result["output"], result["final"]) == (City(name="Lima"), '{"name":"Lima"}')
    assert "Write it with a capital" in replies.messages[1]


def test_an_answer_that_stays_invalid_is_a_failure_and_a_bad_schema_is_raised():
    result = team_of(a="Lima").run("Where?", "sequential", output_schema={"type": "object"})
    assert (result["meta"]["status"], result["output"]) == ("failed", None)
    with pytest.raises(StrategyError, match="output_schema"):
        team_of(a="Lima").run("Where?", output_schema={"type": "thing"})


async def test_files_go_in_by_path_or_as_bytes_and_artifacts_come_out(team, model, home):
    def chart() -> File:
        return File("chart.png", documents.png())

    (home / "a.pdf").write_bytes(documents.pdf("The rent is 4711"))
    model.script(writer=[calls("write_file", {"name": "r.md", "content": "Text"}), calls("chart", {}), says("Done")])
    coordinator = team("writer", write_files=True, tools=[chart])
    result = await coordinator.arun("Go", "sequential", files=["a.pdf", File("b.txt", b"4712")])
    assert result["artifacts"] == [File("r.md", b"Text"), chart()]
    assert all(text in model.calls[0].text for text in ("4711", "4712"))
    for bad, cause in (("missing.pdf", "No such file"), (File("a.pdf", b"x"), "damaged")):
        with pytest.raises(FileError, match=cause):
            await coordinator.arun("Go", "sequential", files=[bad])


def test_an_event_cannot_name_a_file_of_this_machine(home):
    (home / "secret.txt").write_text("4711")
    heard = Scripted("Ok")
    event = {"type": "run", "prompt": "Go", "strategy": "sequential", "files": ["secret.txt"]}
    assert DeepseekAdapter(team_of(a=heard)).handle_harness_event(event)["final"] == "Ok"
    assert "4711" not in str(heard.contexts)


@pytest.mark.parametrize(
    ("said", "expected", "told"),
    [(True, [900], "Paid"), ({"euros": 90}, [90], "changed"), ("Too much", [], "Too much"), (None, [], "rejected")],
)
async def test_a_callback_approves_edits_or_rejects(team, model, refund, made, said, expected, told):
    seen = []
    model.script(dispatches(support="Refund"), says("Done"), support=[calls("refund", {"euros": 900}), says("Ok")])
    coordinator = team("leader", "support", tools=[refund], approve=[refund])
    result = await coordinator.arun("Go", "leader", on_approval=lambda call: seen.append(call) or said)
    assert ([(call.agent, call.tool, call.arguments) for call in seen], made) == (
        [("support", "refund", {"euros": 900})],
        expected,
    )
    assert (result["final"], told in results_in(model.calls_of("support")[1])[0]) == ("Done", True)


async def test_with_no_callback_a_guarded_tool_is_not_called(team, model, refund, made):
    model.script(support=[calls("refund", {"euros": 900}), says("I cannot")])
    result = await team("support", tools=[refund], approve=True).arun("Go", "sequential")
    assert (made, "nobody can approve" in result["meta"]["warnings"][0]) == ([], True)
    with pytest.raises(ValueError, match="refnud"):
        team("support", tools=[refund], approve=["refnud"])


async def test_an_async_callback_answers_questions(team, model):
    async def answer(entry):
        return entry.options[1]

    model.script(writer=[calls("ask_user", {"question": "Which?", "options": ["A1", "B2"]}), says("Done")])
    assert (await team("writer").arun("Go", "sequential", on_question=answer))["final"] == "Done"
    assert results_in(model.calls[1]) == ["The user answers: B2"]
