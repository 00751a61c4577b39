"""The team job's script, which the model follows and the clients check."""

SPECIALISTS = ("alpha", "beta", "gamma", "delta")
TOKENS = 200
QUESTION = "What should we do?"


def task_of(name: str) -> str:
    return f"Do the part of {name}."


def persona_of(name: str) -> str:
    return f"You are the specialist {name}."


def tokens_of(name: str) -> list[str]:
    return [f"{name[0]}{number:03} " for number in range(TOKENS)]


def text_of(name: str) -> str:
    return "".join(tokens_of(name)).strip()
