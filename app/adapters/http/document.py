"""Writes the OpenAPI document to the file that its argument names."""

import json
import sys
from pathlib import Path

from app.adapters.http.application import create_app
from app.settings import Settings

if __name__ == "__main__":
    document = create_app(Settings.model_construct()).openapi()
    Path(sys.argv[1]).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
