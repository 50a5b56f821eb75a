"""Authentication and access checks. They run before any route, and therefore before any viewer starts."""

import getpass
import hmac
import logging
from dataclasses import replace
from ipaddress import ip_address
from urllib.parse import urlsplit

from cellxgene_gateway.cellxgene_exception import CellxgeneException
from flask import Flask, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from cellplasticity.engine.access_rules import parse_groups
from cellplasticity.engine.portal_datasets import PortalDatasets, reader_groups
from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.tokens import TokenFile, User
from cellplasticity_server.access import check_origin, is_loopback, parse_hostname
from cellplasticity_server.references import clear_reader_groups

PUBLIC_ENDPOINTS = ("sign_in", "portal.static", "favicon")
# The pages to which a sign-in may return.
_DESTINATION_PREFIXES = ("view/", "source/", "filecrawl", "compare", "audit")
COOKIE_MAX_AGE_SECONDS = 30 * 24 * 3600

log = logging.getLogger(__name__)


class AccessControl:
    """Identifies each request's user by token, by trusted proxy or as the owner, and stores it in `flask.g.user`."""

    def __init__(self, settings: PortalSettings, datasets: PortalDatasets) -> None:
        self.settings, self._datasets = settings, datasets
        self.tokens = TokenFile(settings.tokens) if settings.tokens else None
        users = self.tokens.list_users() if self.tokens else []
        if self.tokens and not users:
            raise InputError(f"{settings.tokens} contains no token. Add one with `cellplasticity tokens FILE NAME`.")
        if not settings.access and any(user.groups for user in users):
            raise InputError(f"The users in {settings.tokens} have groups. Give their rules with --access FILE.")
        if error := datasets.load_rules().error:
            raise InputError(error)
        self._logged_problems: list[str] = []
        # Browsers share cookies between ports, so the name includes the port.
        self.cookie_name = f"cellplasticity_token_{settings.port}"
        self.allowed_hostnames = {parse_hostname(host) for host in settings.allowed_hosts}

    def install(self, app: Flask) -> None:
        app.before_request(self.authorize_request)
        app.teardown_request(clear_reader_groups)
        if self.tokens:
            app.add_url_rule("/sign-in", "sign_in", self.sign_in, methods=["POST"])
            app.add_url_rule("/sign-out", "sign_out", self.sign_out, methods=["POST"])

    def authorize_request(self) -> ResponseReturnValue | None:
        # A monitor may use any address, and learns only the status.
        if request.endpoint == "health":
            return None
        self._check_host()
        self._check_origin()
        if request.endpoint in PUBLIC_ENDPOINTS:
            return None
        user = self._identify_user()
        if user is None:
            return self._build_token_challenge("This portal needs your token. If yours was revoked, ask for a new one.")
        g.user = replace(user, admin=user.admin or user.name in self.settings.admins)
        reader_groups.set(None if g.user.admin else frozenset(user.groups))
        self._check_rules()
        return None

    def _check_rules(self) -> None:
        """Log new problems in the access rules, and tell users why an unusable file leaves them without datasets."""
        rules = self._datasets.load_rules()
        if (problems := rules.list_problems()) != self._logged_problems:
            self._logged_problems = problems
            for problem in problems:
                log.error(problem)
        if rules.error and not g.user.admin and request.endpoint != "sign_out":
            raise CellxgeneException("The portal's access rules have an error. Tell its administrator.", 503)

    def _check_host(self) -> None:
        """Reject a Host header that is neither loopback nor an allowed host, to prevent DNS rebinding."""
        name = parse_hostname(request.host)
        # DNS rebinding cannot bypass tokens, because the cookie is scoped to the portal's real hostname.
        is_unrestricted = self.tokens is not None and not self.allowed_hostnames
        if not (is_unrestricted or is_loopback(name) or name in self.allowed_hostnames):
            raise CellxgeneException(
                f"This portal does not answer to the name {name!r}. Set EXTERNAL_HOST or --allowed-host.", 403
            )

    def _check_origin(self) -> None:
        # Even a GET starts a viewer, so allow cross-site navigation but no other cross-site request.
        if (
            request.headers.get("Sec-Fetch-Site") == "cross-site"
            and request.headers.get("Sec-Fetch-Dest") != "document"
        ):
            raise CellxgeneException("Another site may link to this portal, and may not fetch from it.", 403)
        check_origin(self.settings.allowed_hosts)

    def _identify_user(self) -> User | None:
        if self.tokens:
            bearer = request.authorization.token if request.authorization else None
            return self.tokens.find_user(bearer or request.cookies.get(self.cookie_name, ""))
        if self.settings.trusted_proxies:
            return self._authenticate_proxy_user()
        # OwnerAuthenticator has already rejected every other account.
        return User(getpass.getuser(), admin=True)

    def _authenticate_proxy_user(self) -> User:
        # PROXY_FIX_FOR replaces the peer's address with one that a header claims.
        peer = request.environ.get("werkzeug.proxy_fix.orig", request.environ)["REMOTE_ADDR"]
        secret = self.settings.proxy_secret
        has_valid_secret = secret is None or hmac.compare_digest(
            request.headers.get("X-Proxy-Secret", "").encode(), secret.encode()
        )
        if not has_valid_secret or not any(ip_address(peer) in network for network in self.settings.trusted_proxies):
            raise CellxgeneException("This portal answers only through its sign-in proxy.", 403)
        if not (name := _read_header(self.settings.user_header)):
            raise CellxgeneException(f"The proxy named no user in {self.settings.user_header}.", 401)
        groups = parse_groups(_read_header(self.settings.groups_header)) if self.settings.groups_header else ()
        return User(name, groups=tuple(sorted(groups)))

    def _build_token_challenge(self, message: str) -> ResponseReturnValue:
        challenge = {"WWW-Authenticate": "Bearer"}
        if is_html_request():
            url = urlsplit(request.url)
            destination = f"{url.path}?{url.query}" if request.endpoint == "compare" else url.path
            destination = request.form.get("next", "") if request.endpoint == "sign_in" else destination
            return render_template("sign_in.html", message=message, next=destination), 401, challenge
        return {"error": f"{message} Send it as `Authorization: Bearer TOKEN`."}, 401, challenge

    def sign_in(self) -> ResponseReturnValue:
        token = request.form.get("token", "").strip()
        if self.tokens is None or self.tokens.find_user(token) is None:
            return self._build_token_challenge("That token is not valid. Ask the portal's administrator for a new one.")
        home_url, destination = url_for("index"), request.form.get("next", "")
        is_portal_url = destination.startswith(tuple(home_url + page for page in _DESTINATION_PREFIXES))
        response = redirect(destination if is_portal_url and destination.isprintable() else home_url, 303)
        response.set_cookie(
            self.cookie_name,
            token,
            COOKIE_MAX_AGE_SECONDS,
            path=home_url,
            secure=request.is_secure,
            httponly=True,
            samesite="Lax",
        )
        return response

    def sign_out(self) -> ResponseReturnValue:
        response = redirect(url_for("index"), 303)
        response.delete_cookie(self.cookie_name, path=url_for("index"))
        return response


def _read_header(name: str) -> str:
    # WSGI decodes headers as Latin-1, while proxies send UTF-8.
    return request.headers.get(name, "").encode("latin-1").decode(errors="replace").strip()


def is_html_request() -> bool:
    """Return whether the request accepts HTML, as browser navigation does and API calls do not."""
    return "text/html" in request.headers.get("Accept", "")
