"""One HTTP request to a Unix socket."""

import http.client
import socket
from contextlib import closing


def get(address: str, route: str, timeout_s: float) -> tuple[int, bytes]:
    """Send a blocking GET, and return the status and the body. Raises OSError."""
    try:
        with closing(http.client.HTTPConnection("localhost")) as link:
            link.sock = socket.socket(socket.AF_UNIX)
            link.sock.settimeout(timeout_s)
            link.sock.connect(address)
            link.request("GET", route)
            response = link.getresponse()
            return response.status, response.read()
    except http.client.HTTPException as error:
        raise OSError(f"its answer is not HTTP: {error!r}") from None
