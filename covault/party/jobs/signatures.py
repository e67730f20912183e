"""Checks the signatures on requests and approvals."""

from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from covault.crypto import envelopes
from covault.crypto.keys import verify
from covault.encoding.models import faults
from covault.messages.requests import (
    Approval,
    Removal,
    Request,
    Signed,
)
from covault_compiler.errors import ConsentError, DataError

_MAX_REMOVAL_TEXT = 1024

REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])


def read_request(signed: Signed) -> Request:
    """Parses a request, if its signature is right."""
    envelopes.check(signed, "request", ConsentError("the request's signature is wrong"))
    try:
        request = REQUEST.validate_json(signed.payload)
    except ValidationError as error:
        raise DataError(f"the request is malformed: {faults(error.errors())}") from None
    if isinstance(request, Removal) and len(signed.payload) > _MAX_REMOVAL_TEXT:
        raise DataError(f"a request to remove a batch has at most {_MAX_REMOVAL_TEXT:,} characters")
    return request


def require_approval(approval: Approval, *message: str) -> None:
    """Raises unless the approval is a signature on this message."""
    fault = ConsentError(f"the signature of {approval.key} does not approve this")
    verify(approval.key, bytes.fromhex(approval.signature), *message, fault=fault)
