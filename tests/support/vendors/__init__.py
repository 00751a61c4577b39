"""The scripted model in other vendors' wire formats.

Each mock refuses what its vendor's documentation says is refused. What it sends is validated by that vendor's SDK.
"""

from tests.support.vendors.anthropic import Anthropic
from tests.support.vendors.bedrock import Bedrock
from tests.support.vendors.chat import Azure, Groq, Mistral, OpenRouter, StrictChat
from tests.support.vendors.gemini import Gemini
from tests.support.vendors.responses import Responses
from tests.support.vendors.wire import Refused

VENDORS = {
    each.__name__.lower(): each
    for each in (Anthropic, Azure, Bedrock, Gemini, Groq, Mistral, OpenRouter, Responses, StrictChat)
}

__all__ = ["VENDORS", "Refused"]
