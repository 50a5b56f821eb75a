"""`cellplasticity tokens`: manage the portal's access tokens."""

from pathlib import Path

import click

from cellplasticity.engine.access_rules import parse_groups
from cellplasticity_plugin.portal.tokens import TokenFile, User


@click.command("tokens")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("name", required=False)
@click.option("--admin", is_flag=True, help="The user may read every dataset, delete any layer and stop any viewer.")
@click.option("--group", "groups", multiple=True, help="A group of the user, for the portal's --access rules.")
@click.option("--update", is_flag=True, help="Replace the user's --group and --admin, and keep the token.")
@click.option("--revoke", is_flag=True, help="Take the user's token away.")
def command(file: Path, name: str | None, admin: bool, groups: tuple[str, ...], update: bool, revoke: bool) -> None:
    """Print a new portal token for NAME, or list the users in FILE.

    FILE keeps only a hash, so a token is shown once. A running portal follows changes at once.
    """
    tokens = TokenFile(file)
    if name is None:
        for user in tokens.list_users():
            role = " (administrator)" if user.admin else ""
            click.echo(f"{user.name}{role}{': ' if user.groups else ''}{', '.join(user.groups)}")
    elif revoke:
        tokens.revoke_token(name)
    else:
        user = User(name, admin, tuple(sorted(parse_groups(",".join(groups)))))
        if update:
            tokens.update_user(user)
        else:
            click.echo(tokens.issue_token(user))
