"""Models in other wire formats, through pydantic-ai. That takes seconds to import, so this is imported on demand."""
