"""`cellplasticity gateway`: the shared portal."""

import os
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any

import click

from cellplasticity_plugin import stock_packages
from cellplasticity_plugin.portal.settings import PortalSettings

EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


def _build_limit_option(flag: str, description: str, envvar: list[str] | None = None) -> Any:
    """Return a positive-integer option whose default is the PortalSettings field named like `flag`."""
    default = getattr(PortalSettings, flag.removeprefix("--").replace("-", "_"))
    return click.option(
        flag, type=click.IntRange(1), default=default, show_default=True, envvar=envvar, help=description
    )


def _parse_networks(
    context: click.Context, option: click.Parameter, addresses: tuple[str, ...]
) -> tuple[IPv4Network | IPv6Network, ...]:
    try:
        return tuple(ip_network(address, strict=False) for address in addresses)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


@click.command("gateway")
@click.argument("datasets", metavar="DIR", envvar="CELLXGENE_DATA", required=False)
@click.option("--host", default=PortalSettings.host, show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=PortalSettings.port,
    show_default=True,
    envvar="GATEWAY_PORT",
    help="The port to listen on.",
)
@click.option("--url-prefix", default="", help="The path under which a proxy publishes the portal, such as /cells.")
@click.option("--allowed-host", "allowed_hosts", multiple=True, help="A name by which users reach the portal.")
@click.option(
    "--tokens", type=EXISTING_FILE, help="Sign users in by token. Make the file with `cellplasticity tokens`."
)
@click.option("--plain-http", is_flag=True, help="With --host and --tokens, accept that tokens travel unencrypted.")
@click.option(
    "--trusted-proxy",
    "trusted_proxies",
    multiple=True,
    callback=_parse_networks,
    help="The address or network of a proxy that signs users in.",
)
@click.option(
    "--user-header", default=PortalSettings.user_header, show_default=True, help="Where that proxy names the user."
)
@click.option("--groups-header", help="Where that proxy lists the user's groups, separated by commas.")
@click.option("--proxy-secret-file", type=EXISTING_FILE, help="Holds the text that the proxy sends as X-Proxy-Secret.")
@click.option(
    "--admin", "admins", multiple=True, help="A user who may read every dataset, delete any layer and stop any viewer."
)
@click.option(
    "--access",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A YAML file that names the groups who may read each folder or dataset.",
)
@click.option(
    "--audit-log",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file that records changes and downloads. By default, audit-PORT.jsonl in your data folder.",
)
@click.option("--read-only", is_flag=True, help="Refuse jobs, deletions and changes to annotations.")
@click.option(
    "--annotations/--no-annotations",
    default=True,
    envvar="GATEWAY_ENABLE_ANNOTATIONS",
    help="Offer curators' annotation files. On by default.",
)
@click.option("--manifest", type=EXISTING_FILE, help="The manifest for every dataset, in place of each folder's.")
@click.option(
    "--link-target",
    "link_targets",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another folder that symbolic links in DIR may lead into.",
)
@_build_limit_option("--max-viewers", "Datasets that may be open at once. Each has one viewer.")
@_build_limit_option("--max-workers", "Datasets that may run jobs at once, not counting jobs of over a minute.")
@_build_limit_option("--max-jobs", "Jobs that one user may have running or waiting in one viewer.")
@_build_limit_option("--max-layers", "Layers that one dataset may have.")
@_build_limit_option(
    "--expire-seconds", "Stop a viewer that has been idle this long.", ["GATEWAY_EXPIRE_SECONDS", "GATEWAY_TTL"]
)
@_build_limit_option("--start-seconds", "Give up on a viewer that is not ready after this long.")
@_build_limit_option("--stop-seconds", "After SIGTERM, wait this long for jobs and downloads to end.")
def command(
    datasets: str | None,
    allowed_hosts: tuple[str, ...],
    url_prefix: str,
    proxy_secret_file: Path | None,
    plain_http: bool,
    **options: Any,
) -> None:
    """Serve a folder of datasets, or s3://BUCKET, to a lab.

    This is cellxgene-gateway, with its environment variables, URLs and annotation folders. Without --tokens
    or --trusted-proxy, it listens on loopback and lets in only your own account.
    """
    is_bucket = datasets is not None and datasets.startswith("s3://")
    environment_bucket = os.environ.get("CELLXGENE_BUCKET")
    external_host = os.environ.get("EXTERNAL_HOST") or os.environ.get("GATEWAY_HOST")
    settings = PortalSettings(
        data_directory=Path(datasets) if datasets and not is_bucket else None,
        bucket=datasets if is_bucket else environment_bucket and f"s3://{environment_bucket}",
        allowed_hosts=(*allowed_hosts, external_host) if external_host else allowed_hosts,
        url_prefix=f"/{url_prefix.strip('/')}".rstrip("/"),
        proxy_secret=proxy_secret_file.read_text(errors="replace").strip() if proxy_secret_file else None,
        plain_http=plain_http or os.environ.get("EXTERNAL_PROTOCOL", os.environ.get("GATEWAY_PROTOCOL")) == "https",
        **options,
    )
    stock_packages.ensure_installed()
    from cellplasticity_plugin.portal.app import serve_portal

    serve_portal(settings, click.echo)
