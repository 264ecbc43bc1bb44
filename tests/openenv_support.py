"""Environments on the real `openenv` library. `python openenv_support.py SESSIONS` serves the corridor.

With any second argument, it serves the calculator.
"""

import enum
import os
import random
import socket
import sys
import time

import uvicorn
from fastmcp import Context, FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from pydantic import Field


class Way(enum.StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Walk(Action):
    way: Way


class Place(Observation):
    position: int = Field(ge=0, le=6)
    door: int = Field(ge=0, le=6)
    arrived: bool = False
    remark: str | None = None


class Dropped(BaseException):
    """The library answers any `Exception`, but not this."""


def walk_left(turns):
    return [{"way": "left"}] * len(turns)


class Corridor(Environment):
    """Walk to the door, which is at either end. `trouble` makes the second step hang, die or raise.

    `drop` makes the server close the connection instead of answering, in some episodes.
    """

    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, trouble=None):
        self.position, self.door = random.Random(seed).randint(2, 4), random.Random(-seed - 1).choice([0, 6])
        self.steps, self.trouble = 0, trouble
        return Place(position=self.position, door=self.door)

    def step(self, action: Walk) -> Place:
        self.steps += 1
        if self.trouble == "drop":
            if self.steps == 2 and self.door == 6:
                raise Dropped
        elif self.trouble and self.steps == 2:
            {"hang": lambda: time.sleep(3), "die": lambda: os._exit(1), "raise": lambda: 1 / 0}[
                self.trouble
            ]()
        self.position += 1 if action.way == Way.RIGHT else -1
        arrived, over = self.position == self.door, self.position in (0, 6)
        remark = "ouch" if over and not arrived else None
        return Place(
            position=self.position,
            door=self.door,
            arrived=arrived,
            remark=remark,
            done=over,
            reward=arrived or None,
        )

    @property
    def state(self):
        return State()


class WaitingCorridor(Corridor):
    async def step_async(self, action: Walk) -> Place:
        return self.step(Walk(way=Way.LEFT))


class Drop(Action):
    column: int


class Board(Observation):
    turn: int = Field(ge=0, le=3)
    legal_actions: list[int]


class Columns(Environment):
    """Its `step` has no return annotation. The highest legal column pays, and an illegal one loses."""

    def reset(self, seed=None):
        self.random, self.turn = random.Random(seed), 0
        return self._board()

    def step(self, action: Drop):
        self.turn += 1
        reward = float(action.column == max(self.legal)) if action.column in self.legal else -100.0
        return self._board(reward=reward, done=self.turn == 3)

    def _board(self, **ending):
        self.legal = self.random.sample(range(1, 6), 2)
        return Board(turn=self.turn, legal_actions=self.legal, **ending)

    @property
    def state(self):
        return State()


class Flags(Observation):
    height: float = Field(description="unbounded, so that a test can give it bounds")
    action_mask: list[int]
    terminated: bool = False
    truncated: bool = False


class Wrapped(Environment):
    """Passes on Gymnasium's flags as fields. Its one step gives whatever `last` says."""

    def __init__(self, **last):
        self.last = last

    def reset(self, seed=None):
        return Flags(height=0, action_mask=[0, 1])

    def step(self, action: Walk) -> Flags:
        return Flags(**{"height": 0, "action_mask": [1, 1], "done": True} | self.last)

    @property
    def state(self):
        return State()


class Calculator(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        server = FastMCP("calculator")

        @server.tool
        def invert(number: float) -> float:
            """One over the number."""
            return 1 / number

        @server.tool
        async def count(ctx: Context) -> int:
            await ctx.set_state("calls", calls := (await ctx.get_state("calls") or 0) + 1)
            return calls

        super().__init__(server)

    def reset(self, seed=None, **_):
        return Observation()

    def _step_impl(self, action, **_):
        return Observation()

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    served = (Calculator, CallToolAction, CallToolObservation) if sys.argv[2:] else (Corridor, Walk, Place)
    app = create_app(*served, max_concurrent_envs=int(sys.argv[1]))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
