"""`cellplasticity install-viewer`: install cellxgene and cellxgene-gateway."""

import click

from cellplasticity_plugin import stock_packages
from cellplasticity_plugin.cli.terminal import print_message


@click.command("install-viewer")
@click.option("--shared", is_flag=True, help="Install into this Python environment, for all its users.")
def command(shared: bool) -> None:
    """Install cellxgene and cellxgene-gateway in your data folder, unless they are already installed.

    The commands demo, launch and gateway do this on first use. Run it beforehand on a machine that will be offline.
    """
    print_message(f"cellxgene is installed in {stock_packages.install_packages(shared)}")
