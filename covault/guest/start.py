"""Runs the party or the worker whose settings the operator has packed. The image's /init starts this."""

import io
import os
import resource
import signal
import sys
import zipfile
from base64 import b64decode
from pathlib import Path

from covault.cli import main
from covault.guest import enclave, record
from covault_compiler.errors import Error

_FILES = Path("/deployment")
_USER = 10001


def start(platform: str | None) -> int:
    """Gives the command's exit code. A VM with no settings shows what it has measured, and waits."""
    most = int(Path("/proc/sys/fs/nr_open").read_text())
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1] if platform == "azure-aci" else most
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    print(
        f"CoVault is starting, with room for {resource.getrlimit(resource.RLIMIT_NOFILE)[0]} descriptors",
        flush=True,
    )
    if platform == "azure-aci":
        _leave_root()
        _unpack(b64decode(os.environ.pop("COVAULT_DEPLOYMENT")))
    elif platform == "nitro":
        _unpack(enclave.join_host())
    if (settings := _FILES / "party/party.toml").exists():
        return main(["party", str(settings), "--wait", "600"], groups=["serving"])
    if (settings := _FILES / "party/worker.toml").exists():
        return main(["worker", str(settings)], groups=["worker"])
    print(record.report(platform), flush=True)
    signal.pause()
    return 0


def _leave_root() -> None:
    """A container cannot make its files read-only, so its process becomes a user who owns none of them."""
    for path in (_FILES, *Path("/dev").glob("sev-guest")):
        os.chown(path, _USER, _USER)
    os.setgroups([])
    os.setgid(_USER)
    os.setuid(_USER)


def _unpack(archive: bytes) -> None:
    # Python's zipfile makes no links or devices, and keeps every name inside the folder.
    try:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(_FILES)
    except Exception as error:  # damage raises many unrelated types
        raise Error(f"cannot unpack the guest's files ({error}): give it what `covault pack` wrote") from None


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    sys.exit(start(os.environ.get("COVAULT_PLATFORM")))
