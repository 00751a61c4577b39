"""The root of the one error tree. Every message is safe to show to a caller."""


class DSMAError(Exception):
    """The base of every error that Muster raises on purpose."""


class ConfigError(DSMAError, ValueError):
    """A config or skill file cannot be used as it is."""


class AgentError(DSMAError, RuntimeError):
    """An agent could not answer."""


class ProviderError(DSMAError, RuntimeError):
    """A model call failed, after whatever retries it was allowed."""
