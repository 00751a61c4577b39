"""The jobs' script, which the model follows and the clients check."""

import random
import re
import string

SPECIALISTS = ("alpha", "beta", "gamma", "delta")
BROADCASTERS = (*SPECIALISTS, "epsilon")
TOKENS = 200
TOKEN_BYTES = 5
SUMMARY_BYTES = 1000
ASKED = re.compile(r"Write (\d+) bytes\.$")
TO_MEMBERS = re.compile(r"(?:Question (\d+)\. )?Ask (\d+) members for (\d+) bytes each\.")
QUESTION = "What should we do?"
LEADING = f"You lead a team. Hand tasks to its members, and then answer: {', '.join(SPECIALISTS)}."


def task_of(name: str) -> str:
    return f"Do the part of {name}."


def persona_of(name: str) -> str:
    return f"You are the specialist {name}."


def tokens_of(name: str) -> list[str]:
    return [f"{name[0]}{number:03} " for number in range(TOKENS)]


def text_of(name: str) -> str:
    return "".join(tokens_of(name)).strip()


def reply_of(name: str, prompt: str) -> str:
    """In a broadcast."""
    return f"{persona_of(name)} This is my answer to: {prompt}"


def asking_for(size: int) -> str:
    """A message that the model answers with that much `prose`."""
    return f"Write {size} bytes."


def members(count: int) -> list[str]:
    return [f"member{number}" for number in range(count)]


def asking_members(count: int, size: int) -> str:
    """A question whose leader has that many `members` write that much each."""
    return f"Ask {count} members for {size} bytes each."


def prose(seed: str, size: int) -> str:
    """Random letters in words, so that no store gains by text that repeats."""
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " " * 5, k=size - 2)).join("A.")
