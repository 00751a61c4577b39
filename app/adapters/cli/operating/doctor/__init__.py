"""`muster doctor`: tries what a job needs, and says how to mend what is wrong."""

from app.adapters.cli.operating.doctor.checks import check_all
from app.adapters.cli.operating.doctor.report import report

__all__ = ["check_all", "report"]
