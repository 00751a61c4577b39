"""What no run may exceed, whatever it is asked."""

from pydantic import BaseModel, PositiveInt


class RunLimits(BaseModel, frozen=True):
    rounds: PositiveInt = 50
    plan_tasks: PositiveInt = 200
    team_agents: PositiveInt = 256
    """Also the longest `order`, and the most calls that one run makes at once."""
    run_chars: PositiveInt = 4 * 2**20
    """Of all a run's replies together, or 16 times its prompt if that is more. Echoes can double with each round."""
