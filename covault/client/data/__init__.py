"""Everything between a user's data and bit planes."""

from typing import TYPE_CHECKING

from covault.system.loading import on_first_use

if TYPE_CHECKING:
    from covault.client.data.convert.values import python_value
    from covault.client.data.dry_run import Preview, preview
    from covault.client.data.infer import infer_schema
    from covault.client.data.null_codes import options_by_table
    from covault.client.data.options import Options
    from covault.client.data.parameters import pack_parameters, raw_value
    from covault.client.data.prepared import Prepared, prepare
    from covault.client.data.reader import read

# A query's parameters need none of the readers of files.
_LAZY = {
    "Options": "options",
    "Prepared": "prepared",
    "Preview": "dry_run",
    "infer_schema": "infer",
    "options_by_table": "null_codes",
    "pack_parameters": "parameters",
    "prepare": "prepared",
    "preview": "dry_run",
    "python_value": "convert.values",
    "raw_value": "parameters",
    "read": "reader",
}
__getattr__ = on_first_use(__name__, _LAZY)

__all__ = [
    "Options",
    "Prepared",
    "Preview",
    "infer_schema",
    "options_by_table",
    "pack_parameters",
    "prepare",
    "preview",
    "python_value",
    "raw_value",
    "read",
]
