"""Turns, writes, cancels and restarts in any order, on a real server, against a model of what each thread holds."""

import asyncio
import re
import signal
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import httpx
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.support.client import LEADER, eventually, read
from tests.support.scripted_model import HANG_UP, Reply, chunk, ending

MEMBERS = (LEADER, "researcher", "writer")
LIMITS = {"stream_after_seconds": 0.02, "lost_after_seconds": 0.2, "shutdown_grace_seconds": 0.01}
MARK = re.compile(r"#\d+")
"""Each turn and write has one, and so has every message that it leads to."""


@dataclass(eq=False)
class Turn:
    agent: str
    mark: str
    ends: str
    go: asyncio.Event = field(default_factory=asyncio.Event)
    response: httpx.Response = None
    status: str = None

    @property
    def dispatched(self):
        return [["writer", self.mark]] if self.agent == LEADER and self.ends == "with a plan" else []

    def reply(self):
        plan = f'```agent_orchestration\n[["writer", "{self.mark}"]]\n```'
        text = {"with a plan": plan, "empty": ""}.get(self.ends, f"On {self.mark}")
        return Reply([chunk(content=text), self.go, *([HANG_UP] if self.ends == "broken off" else ending())])


class Server:
    """One for all the examples, each of which has a team of its own."""

    def __init__(self, spawn, model):
        self.loop, self.spawn = asyncio.get_running_loop(), spawn
        self.turns, self.marks = {}, (f"#{number}" for number in count())
        answer = lambda call: self.turns[MARK.findall(call.text)[-1]].reply()  # noqa: E731
        model.script_by_rule(leader=answer, researcher=answer, writer=answer)

    async def start(self):
        self.gateway = await self.spawn()
        self.client = self.gateway.client()


class World:
    """One team, and what should be true of it."""

    def __init__(self, server, team):
        self.server, self.team = server, team
        self.queues = {member: [] for member in MEMBERS}
        self.due = {member: Counter() for member in MEMBERS}
        self.ended = []

    @property
    def in_flight(self):
        return [turn for queue in self.queues.values() for turn in queue]

    async def ask(self, agent, ends):
        turn = Turn(agent, next(self.server.marks), ends)
        self.server.turns[turn.mark] = turn
        turn.response = await self.team.open(agent, turn.mark, wait_for_team=False)
        await eventually(lambda: self._status(turn))
        self.queues[agent].append(turn)
        if self.queues[agent] == [turn]:
            await self._begin(turn)

    async def finish(self, agent):
        turn = self.queues[agent][0]
        turn.go.set()
        stream = await read(turn.response)
        if turn.ends in ("broken off", "empty"):
            assert stream.error
            self._fail(turn, "error")
        else:
            assert stream.status == (turn.dispatched if agent == LEADER else f"子智能体{agent}完成{turn.mark}工作")
            self._end(turn, "success")
            self.due[agent]["ai", turn.mark] += 1
            if agent != LEADER:
                self._tell("result", turn, but=[agent])
            elif turn.dispatched:
                self._tell("dispatch", turn, but=[LEADER, "writer"])
        await self._begin_next(agent)

    async def cancel(self, turn):
        was_running = self.queues[turn.agent][0] is turn
        await self.team.client.ok("POST", turn.response.headers["content-location"] + "/cancel")
        assert (await read(turn.response)).error["error"] == "cancelled"
        self._fail(turn, "interrupted")
        if was_running:
            await self._begin_next(turn.agent)

    async def write(self, agent):
        mark = next(self.server.marks)
        for _ in range(2):
            written = await self.team.client.write(
                self.team.threads[agent], {"type": "human", "content": mark, "id": mark}
            )
            assert written.is_success
        self.due[agent]["human", mark] += 1

    async def restart(self, number):
        await self.server.gateway.stop(number)
        await self.server.start()
        self.team.client = self.server.client
        for turn in self.in_flight:
            if number == signal.SIGTERM:
                assert (await read(turn.response)).error["error"] == "interrupted"
            else:
                with pytest.raises(httpx.TransportError):
                    await turn.response.aread()
            await eventually(lambda turn=turn: self._has_ended(turn))
            self._fail(turn, "error")

    async def check_threads(self):
        for member in MEMBERS:
            held = await self._held(member)
            # What comes during a turn enters the thread after it.
            assert held <= self.due[member] if self.queues[member] else held == self.due[member]

    async def wind_up(self):
        while self.in_flight:
            await self.finish(self.in_flight[0].agent)
        await self.check_threads()
        assert [await self._status(turn) for turn in self.ended] == [turn.status for turn in self.ended]

    async def _begin(self, turn):
        async def has_its_input():
            return (await self._held(turn.agent))["human", turn.mark]

        await eventually(has_its_input)
        self.due[turn.agent]["human", turn.mark] += 1
        if turn.agent == LEADER:
            self._tell("request", turn, but=[LEADER])

    async def _begin_next(self, agent):
        if self.queues[agent]:
            await self._begin(self.queues[agent][0])

    def _end(self, turn, status):
        turn.status = status
        self.queues[turn.agent].remove(turn)
        self.ended.append(turn)

    def _fail(self, turn, status):
        self._end(turn, status)
        if turn.agent != LEADER:
            self.due[LEADER]["failure", turn.mark] += 1

    def _tell(self, kind, turn, but):
        for member in set(MEMBERS) - set(but):
            self.due[member][kind, turn.mark] += 1

    async def _held(self, member):
        messages = await self.team.messages(member)
        said = ((each.get("additional_kwargs", {}).get("kind", each["type"]), each["content"]) for each in messages)
        return Counter((kind, *set(MARK.findall(text))) for kind, text in said if kind not in ("briefing", "reminder"))

    async def _status(self, turn):
        return (await self.team.client.get(turn.response.headers["content-location"])).json().get("status")

    async def _has_ended(self, turn):
        return await self._status(turn) not in ("pending", "running")


class Machine(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.server, self.restarts = server, 0
        self.world = World(server, self.do(server.client.init(*MEMBERS[1:])))

    def do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.server.loop).result()

    @rule(
        asked=st.lists(
            st.tuples(st.sampled_from(MEMBERS), st.sampled_from(["with a plan", "in text", "broken off", "empty"])),
            min_size=1,
            max_size=3,
        )
    )
    def ask(self, asked):
        for agent, ends in asked:
            self.do(self.world.ask(agent, ends))

    @precondition(lambda self: self.world.in_flight)
    @rule(data=st.data())
    def finish(self, data):
        self.do(self.world.finish(data.draw(st.sampled_from([turn.agent for turn in self.world.in_flight]))))

    @precondition(lambda self: self.world.in_flight)
    @rule(place=st.integers(0, 9))
    def cancel(self, place):
        self.do(self.world.cancel(self.world.in_flight[place % len(self.world.in_flight)]))

    @rule(agent=st.sampled_from(MEMBERS))
    def write(self, agent):
        self.do(self.world.write(agent))

    @precondition(lambda self: self.world.in_flight and not self.restarts)
    @rule(number=st.sampled_from([signal.SIGKILL, signal.SIGTERM]))
    def restart(self, number):
        self.restarts += 1
        self.do(self.world.restart(number))

    @invariant()
    def each_message_is_once_in_each_right_thread(self):
        self.do(self.world.check_threads())

    def teardown(self):
        self.do(self.world.wind_up())


@pytest.mark.fuzz
@pytest.mark.databases
async def test_nothing_is_lost_or_doubled_and_no_failure_looks_like_success(configure, spawn, model):
    configure(limits=LIMITS)
    server = Server(spawn, model)
    await server.start()
    few = settings(
        max_examples=settings().max_examples // 30, stateful_step_count=12, suppress_health_check=[HealthCheck.too_slow]
    )
    await asyncio.to_thread(run_state_machine_as_test, lambda: Machine(server), settings=few)
