"""The portal's settings and their validation."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address
from pathlib import Path

from cellplasticity.errors import InputError
from cellplasticity_server.access import is_loopback
from cellplasticity_server.authentication import check_plain_http

MIN_PROXY_SECRET_LENGTH = 20


@dataclass(frozen=True)
class PortalSettings:
    """Each field corresponds to an option of `cellplasticity gateway`, which has the help text."""

    data_directory: Path | None = None
    bucket: str | None = None
    link_targets: tuple[Path, ...] = ()
    manifest: Path | None = None
    host: str = "127.0.0.1"
    port: int = 5005
    url_prefix: str = ""
    allowed_hosts: tuple[str, ...] = ()
    tokens: Path | None = None
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    user_header: str = "X-Forwarded-User"
    groups_header: str | None = None
    proxy_secret: str | None = None
    plain_http: bool = False
    admins: tuple[str, ...] = ()
    access: Path | None = None
    audit_log: Path | None = None
    read_only: bool = False
    annotations: bool = True
    max_viewers: int = 8
    max_workers: int = 2
    max_jobs: int = 32
    max_layers: int = 200
    expire_seconds: int = 3600
    start_seconds: int = 3600
    stop_seconds: int = 60

    def __post_init__(self) -> None:
        if self.data_directory is None and self.bucket is None:
            raise InputError("No datasets to serve. Name a folder or s3://BUCKET, or set CELLXGENE_DATA.")
        if self.tokens and self.trusted_proxies:
            raise InputError("Both --tokens and --trusted-proxy were given. Choose one way to identify users.")
        if not is_loopback(self.host) and not self.identifies_users:
            raise InputError(
                f"Listening on {self.host!r} would open every dataset to the network. Give each user a token "
                "(--tokens FILE, made with `cellplasticity tokens`), or name the proxy that signs them in "
                "(--trusted-proxy ADDRESS)."
            )
        if self.tokens:
            check_plain_http(self.host, self.plain_http, "set EXTERNAL_PROTOCOL=https behind a TLS proxy")
        self._check_proxy()
        self._check_groups()

    def _check_groups(self) -> None:
        if self.access and not self.identifies_users:
            raise InputError("--access needs users to sign in. Add --tokens FILE or --trusted-proxy ADDRESS.")
        if self.groups_header and not (self.trusted_proxies and self.access):
            raise InputError("--groups-header needs --trusted-proxy, which sends it, and the rules in --access FILE.")

    def _check_proxy(self) -> None:
        for network in self.trusted_proxies:
            if network.prefixlen == 0:
                raise InputError(f"--trusted-proxy {network} trusts everyone. Give the proxy's own address.")
        trusts_localhost = any(
            ip_address(address) in network for network in self.trusted_proxies for address in ("127.0.0.1", "::1")
        )
        trusts_loopback = trusts_localhost or any(network.is_loopback for network in self.trusted_proxies)
        if trusts_loopback and self.proxy_secret is None:
            raise InputError(
                "Every user of this machine can connect from a loopback address, and so could claim to be anyone. "
                "Add --proxy-secret-file FILE, and have the proxy send that secret as X-Proxy-Secret."
            )
        if self.proxy_secret is not None and len(self.proxy_secret) < MIN_PROXY_SECRET_LENGTH:
            raise InputError(
                f"The proxy secret has {len(self.proxy_secret)} characters, and needs {MIN_PROXY_SECRET_LENGTH}. "
                "Make one with `openssl rand -hex 32`."
            )

    @property
    def identifies_users(self) -> bool:
        return bool(self.tokens or self.trusted_proxies)

    @property
    def allows_curation(self) -> bool:
        return self.annotations and not self.read_only
