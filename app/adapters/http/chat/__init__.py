"""A team as a model, in the shapes of OpenAI's chat API."""

from app.adapters.http.chat.routes import router

__all__ = ["router"]
