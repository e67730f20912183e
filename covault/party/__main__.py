"""A party as `covault.local` starts it: its inherited sockets and its role as arguments, its config on stdin."""

import os
import signal
import socket
import sys
import threading

from covault.system.loading import loading_for_good
from covault_compiler.errors import Error


def _follow_parent() -> None:
    sys.stdin.read()  # ends when the parent does, however it ends
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    *descriptors, role = sys.argv[1:]
    with loading_for_good():
        from covault.party.config import PartyConfig

        if role == "C":  # which compiles nothing
            from covault.party.third import serve_third
        else:
            from covault.party.server import serve
    config = PartyConfig.model_validate_json(sys.stdin.readline())
    follower = threading.Thread(target=_follow_parent, daemon=True)
    listeners = [socket.socket(fileno=int(descriptor)) for descriptor in descriptors]
    try:
        (serve_third if role == "C" else serve)(config, *listeners, forked=follower.start)
    except Error as error:
        print(f"party {config.role} cannot start: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # an orderly exit would wait for standard input
