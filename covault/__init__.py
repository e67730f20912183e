"""SQL on personal data that nobody, operators included, can read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from covault.local import local
from covault.system.loading import loading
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
    "Export": "covault.client.export",
    "Identity": "covault.crypto.keys",
    "Job": "covault.client.jobs.job",
    "Link": "covault.client.links.link",
    "Log": "covault.client.classes.log",
    "Privacy": "covault.policy.privacy",
    "QueryClass": "covault.client.query_class",
    "Receipt": "covault.client.contributions.receipt",
    "Result": "covault.client.results.result",
    "Vault": "covault.client.vault",
    "connect": "covault.client.vault",
    "export": "covault.client.export",
    "infer_schema": "covault.client.data",
}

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


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'covault' has no attribute {name!r}")
    with loading():
        return getattr(import_module(_LAZY[name]), name)


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext covault`."""
    import_module("covault.notebook.magic").register(shell)


def __dir__() -> list[str]:
    return __all__
