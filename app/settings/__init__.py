"""The service's typed settings, and how they are found, read and checked."""

from app.settings.loading import load_settings
from app.settings.schema import Limits, Retention, Settings, UpstreamSettings
from muster.validation import name_key

__all__ = ["Limits", "Retention", "Settings", "UpstreamSettings", "load_settings", "name_key"]
