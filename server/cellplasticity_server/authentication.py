"""Owner-only authentication for a server without user accounts: by the TCP peer's account, or by a token."""

import hmac
import secrets
from socket import socket
from urllib.parse import urlencode
from weakref import WeakSet

from flask import Flask, redirect, request
from flask.typing import ResponseReturnValue

from cellplasticity.errors import InputError
from cellplasticity_server.access import is_loopback
from cellplasticity_server.peers import can_identify_peers, is_same_user

_MIN_TOKEN_LENGTH = 20
_UNAUTHORIZED_MESSAGE = (
    "This server belongs to another account, or cannot tell whose you are. Open the link with a token that it printed "
    "when it started, or send that token as `Authorization: Bearer TOKEN`."
)


def check_plain_http(host: str, is_allowed: bool, *alternatives: str) -> None:
    """Raise InputError for a non-loopback `host` unless `is_allowed`. `alternatives` are extra remedies to suggest."""
    if not (is_allowed or is_loopback(host)):
        remedies = ["Use an SSH tunnel", *alternatives, "or add --plain-http on a network that you trust"]
        raise InputError(f"On {host!r}, tokens and data would cross the network unencrypted. {', '.join(remedies)}.")


class OwnerAuthenticator:
    """Accepts a request with the owner's token, or over a connection made by this process's account."""

    def __init__(self, port: int, token: str | None = None) -> None:
        if token is not None and len(token) < _MIN_TOKEN_LENGTH:
            raise InputError(f"CELLPLASTICITY_TOKEN needs {_MIN_TOKEN_LENGTH} characters. Try `openssl rand -hex 32`.")
        self._token = token or secrets.token_urlsafe(32)
        # Browsers share cookies between ports, so the name includes the port.
        self._cookie_name = f"cellplasticity_owner_{port}"
        self._owner_connections: WeakSet[socket] = WeakSet()

    def install(self, app: Flask) -> None:
        """Register authentication as the first request hook. `app` must be served by waitress."""
        app.before_request_funcs.setdefault(None, []).insert(0, self._authenticate_request)

    def build_token_url(self, url: str) -> str:
        return f"{url}?{urlencode({'token': self._token})}"

    def build_browser_url(self, url: str) -> str:
        """Return the URL to open in the owner's browser.

        Other accounts can read a browser's command line, so the token is omitted if peers can be identified without it.
        """
        return url if can_identify_peers() else self.build_token_url(url)

    def format_instructions(self, url: str) -> str:
        prefix = "Only your account is let in. From any other, open" if can_identify_peers() else "To be let in, open"
        return f"{prefix} {self.build_token_url(url)}"

    def _authenticate_request(self) -> ResponseReturnValue | None:
        if request.method == "GET" and self._is_valid_token(request.args.get("token")):
            url = f"./{request.path.rpartition('/')[2]}?{urlencode(_get_query_without_token())}"
            response = redirect(url.rstrip("?"), 303)
            response.set_cookie(self._cookie_name, self._token, httponly=True, samesite="Lax")
            return response
        bearer = request.authorization.token if request.authorization else None
        if self._is_valid_token(bearer) or self._is_valid_token(request.cookies.get(self._cookie_name)):
            return None
        connection = request.environ["waitress.client_disconnected"].__self__.socket
        if connection in self._owner_connections or is_same_user(connection):
            self._owner_connections.add(connection)
            return None
        return {"error": _UNAUTHORIZED_MESSAGE, "code": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"}

    def _is_valid_token(self, text: str | None) -> bool:
        return hmac.compare_digest((text or "").encode(), self._token.encode())


def _get_query_without_token() -> list[tuple[str, str]]:
    return [pair for pair in request.args.items(multi=True) if pair[0] != "token"]
