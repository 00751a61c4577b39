"""What no run may exceed, whatever it is asked."""

from pydantic import BaseModel, PositiveInt


class RunLimits(BaseModel, frozen=True):
    rounds: PositiveInt = 50
    plan_tasks: PositiveInt = 200
    team_agents: PositiveInt = 256
    """Also the longest `order`, and the most calls that one run makes at once."""
    run_chars: PositiveInt = 4 * 2**20
    """Of all a run's replies together. Echoes can double with each round."""

    def room_for(self, prompt: str) -> int:
        """`run_chars`, or up to 8 times that where replies that merely quote a long prompt would use it up."""
        return min(max(self.run_chars, 16 * len(prompt)), 8 * self.run_chars)
