"""A team as a model, in the shapes of OpenAI's chat and Responses APIs."""

from app.adapters.http.chat.routes import error_response, router

__all__ = ["error_response", "router"]
