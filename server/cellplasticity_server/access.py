"""User identity and access checks. The checks apply to the host application's routes as well as to the API."""

import hmac
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import wraps
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlsplit

from flask import Flask, g, request
from werkzeug.datastructures import ImmutableMultiDict

from cellplasticity.errors import ForbiddenError
from cellplasticity_server.errors import DatasetMismatchError, build_error_response
from cellplasticity_server.settings import Settings

# A query parameter, because unmodified cellxgene-gateway does not forward custom headers.
DATASET_QUERY_PARAMETER = "cp_dataset"
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_SECRET_HEADER = "X-Cellplasticity-Secret"
_USER_HEADER = "X-Cellplasticity-User"
_ADMIN_HEADER = "X-Cellplasticity-Admin"
_GROUPS_HEADER = "X-Cellplasticity-Groups"
_ANNOTATIONS_HEADER = "X-Cellplasticity-Annotations"


@dataclass(frozen=True)
class User:
    """The user of a request. Outside a portal, `name` is None and the user has administrator rights."""

    name: str | None = None
    admin: bool = True
    groups: tuple[str, ...] = ()

    def can_modify(self, owner: str | None) -> bool:
        return self.admin or (owner is not None and owner == self.name)

    def require_permission(self, owner: str | None, action: str) -> None:
        """Raise ForbiddenError unless the user is `owner` or an administrator. `action` completes the message."""
        if not self.can_modify(owner):
            permitted_users = f"{owner} or an administrator" if owner else "an administrator"
            raise ForbiddenError(f"Only {permitted_users} may {action}.")


def build_identity_headers(
    secret: str, name: str, admin: bool, groups: Sequence[str] = (), annotation_name: str | None = None
) -> dict[str, str]:
    """Return the headers with which a portal tells a viewer the user and the annotation file of a request."""
    return {
        _SECRET_HEADER: secret,
        _USER_HEADER: quote(name),
        _ADMIN_HEADER: "1" if admin else "0",
        _GROUPS_HEADER: json.dumps(groups),
        _ANNOTATIONS_HEADER: quote(annotation_name or ""),
    }


def get_current_user() -> User:
    return g.get("cellplasticity_user", User())


def get_annotation_name() -> str | None:
    """Return the name of the annotation file in the request's portal URL. None for a reader, or outside a portal."""
    return g.get("cellplasticity_annotation_name")


def require_writable[**P, T](view: Callable[P, T]) -> Callable[P, T]:
    """Decorate a view that modifies state, so that it raises ForbiddenError in a read-only viewer."""

    @wraps(view)
    def call_if_writable(*args: P.args, **kwargs: P.kwargs) -> T:
        if g.cellplasticity_read_only:
            raise ForbiddenError("This viewer is read-only.")
        return view(*args, **kwargs)

    return call_if_writable


def parse_hostname(address: str) -> str:
    """Return the hostname in "host", "host:port" or "host:port/prefix", or "" if `address` has none."""
    try:
        return urlsplit(f"//{address}").hostname or ""
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def install_access_checks(app: Flask, settings: Settings) -> None:
    """Require the portal's secret on every request or, outside a portal, check the Host and Origin headers."""

    @app.before_request
    def authorize_request() -> tuple[dict[str, str], int] | None:
        g.cellplasticity_read_only = settings.read_only
        try:
            if settings.secret:
                g.cellplasticity_user = _authenticate_portal_user(settings.secret)
                g.cellplasticity_annotation_name = unquote(request.headers.get(_ANNOTATIONS_HEADER, "")) or None
            else:
                _check_host(settings)
                check_origin(settings.allowed_hosts)
        except ForbiddenError as error:
            return build_error_response(error)
        return None


def install_dataset_check(app: Flask, fingerprint: str) -> None:
    """Reject requests whose `cp_dataset` query parameter differs from `fingerprint`.

    The page sends the fingerprint that it loaded, because another dataset may since have been served at the same URL.
    """

    @app.before_request
    def check_dataset() -> tuple[dict[str, str], int] | None:
        if request.args.get(DATASET_QUERY_PARAMETER, fingerprint) != fingerprint:
            return build_error_response(
                DatasetMismatchError("This dataset has changed, or another has taken its place. Reload the page.")
            )
        # Remove the parameter, because routes reject or interpret every query parameter.
        request.args = ImmutableMultiDict(
            pair for pair in request.args.items(multi=True) if pair[0] != DATASET_QUERY_PARAMETER
        )
        request.query_string = re.sub(rf"(^|&){DATASET_QUERY_PARAMETER}=\w*$".encode(), b"", request.query_string)
        return None


def _authenticate_portal_user(secret: str) -> User:
    if not hmac.compare_digest(request.headers.get(_SECRET_HEADER, "").encode(), secret.encode()):
        raise ForbiddenError("This viewer answers only through its portal.")
    return User(
        unquote(request.headers.get(_USER_HEADER, "")) or None,
        request.headers.get(_ADMIN_HEADER) == "1",
        tuple(json.loads(request.headers.get(_GROUPS_HEADER, "[]"))),
    )


def _check_host(settings: Settings) -> None:
    """Reject a Host header that is neither loopback nor in `settings.allowed_hosts`, to prevent DNS rebinding."""
    name = parse_hostname(request.headers.get("Host", ""))
    if not is_loopback(name) and name not in filter(None, map(parse_hostname, settings.allowed_hosts)):
        raise ForbiddenError(
            f"This viewer does not answer to the name {name!r}. Add it with --allowed-host or "
            "CELLPLASTICITY_ALLOWED_HOSTS, or set the gateway's EXTERNAL_HOST."
        )


def check_origin(allowed_hosts: Iterable[str]) -> None:
    """Reject a state-changing request whose Origin header is another site (CSRF)."""
    origin = request.headers.get("Origin")
    if origin is None or request.method in _SAFE_METHODS:
        return
    # A proxy may rewrite the Host header, so `allowed_hosts` also count as same-origin.
    allowed_origins = {host.partition("/")[0].lower() for host in (request.host, *allowed_hosts)}
    if origin.partition("://")[2].lower() not in allowed_origins:
        raise ForbiddenError(f"A page from {origin} may not make changes here.")
