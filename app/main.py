"""The ASGI app, for `uvicorn app.main:app`."""

from app.adapters.http.application import create_app
from app.adapters.logs import log_as_server, log_to_stderr
from app.monitoring.span_export import export_spans
from app.settings import load_settings
from app.settings.loading import for_server
from muster.exceptions import ConfigError

log_to_stderr()
try:
    app = create_app(settings := for_server(load_settings()))
    export_spans()
except ConfigError as error:
    raise SystemExit(str(error)) from None
log_as_server(settings.logging)
