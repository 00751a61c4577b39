"""What no run may exceed, whatever it is asked."""

from pydantic import BaseModel, PositiveInt


class RunLimits(BaseModel, frozen=True):
    rounds: PositiveInt = 50
    """Rounds of a run, as `rounds` or `max_rounds`. More is a 400."""
    plan_tasks: PositiveInt = 200
    """Tasks in a plan. A leader gets its correction, and the rest of a supervisor's plan is not run."""
    team_agents: PositiveInt = 256
    """Agents in a team with its leader, or in an `order`: more is a 400. Also the calls that a run makes at once."""
    run_chars: PositiveInt = 4 * 2**20
    """Characters in all a run's replies, at which it stops as for a spent budget. A long prompt raises it to 16 times
    its own length, up to eightfold."""

    def room_for(self, prompt: str) -> int:
        """`run_chars`, or up to 8 times that where replies that merely quote a long prompt would use it up."""
        return min(max(self.run_chars, 16 * len(prompt)), 8 * self.run_chars)
