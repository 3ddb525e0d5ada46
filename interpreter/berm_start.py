"""Takes the port, and leaves a daemon to serve it. The port is also the lock."""

import errno
import os
import socket
import sys

ADDRESS = ("127.0.0.1", 49999)


def main() -> None:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(ADDRESS)
        listener.listen(128)
    except OSError as error:
        sys.exit(0 if error.errno == errno.EADDRINUSE else f"cannot listen: {error}")
    if os.fork() > 0:
        return
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    # Only now, so that the caller does not wait for the imports.
    from berm_routes import serve
    serve(listener)


if __name__ == "__main__":
    main()
