"""SQL on personal data that nobody, operators included, can read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from covault.local import local
from covault.system.loading import on_first_use
from covault_compiler.errors import (
    AttestationError,
    BoundExceeded,
    BudgetExceeded,
    Cancelled,
    ConsentError,
    DataError,
    Error,
    IntegrityError,
    NoEstimate,
    OutOfSpace,
    PartyUnavailable,
    SqlError,
    TooCostly,
    ViewNotReady,
)

if TYPE_CHECKING:
    from covault.client.classes.log import Log
    from covault.client.contributions.receipt import Receipt
    from covault.client.data import infer_schema
    from covault.client.export import Export, export
    from covault.client.jobs.job import Job
    from covault.client.links.link import Link
    from covault.client.query_class import QueryClass
    from covault.client.results.result import Result
    from covault.client.vault import Vault, connect
    from covault.crypto.keys import Identity
    from covault.policy.privacy import Privacy

# Parties and workers import this package too, and need none of these.
_LAZY = {
    "Export": "client.export",
    "Identity": "crypto.keys",
    "Job": "client.jobs.job",
    "Link": "client.links.link",
    "Log": "client.classes.log",
    "Privacy": "policy.privacy",
    "QueryClass": "client.query_class",
    "Receipt": "client.contributions.receipt",
    "Result": "client.results.result",
    "Vault": "client.vault",
    "connect": "client.vault",
    "export": "client.export",
    "infer_schema": "client.data",
}
__getattr__ = on_first_use(__name__, _LAZY)

__all__ = [
    "AttestationError",
    "BoundExceeded",
    "BudgetExceeded",
    "Cancelled",
    "ConsentError",
    "DataError",
    "Error",
    "Export",
    "Identity",
    "IntegrityError",
    "Job",
    "Link",
    "Log",
    "NoEstimate",
    "OutOfSpace",
    "PartyUnavailable",
    "Privacy",
    "QueryClass",
    "Receipt",
    "Result",
    "SqlError",
    "TooCostly",
    "Vault",
    "ViewNotReady",
    "connect",
    "export",
    "infer_schema",
    "local",
]


def _short_report(error: Error) -> Any:
    return import_module("covault.notebook.errors").short_report(error)


Error._render_traceback_ = _short_report  # type: ignore[attr-defined]  # IPython shows this, and no traceback


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext covault`."""
    import_module("covault.notebook.magic").register(shell)


def __dir__() -> list[str]:
    return __all__
