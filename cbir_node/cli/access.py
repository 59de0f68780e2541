"""Commands on users and the audit trail."""

import sys
from datetime import datetime
from typing import Annotated, Literal

import typer

from cbir_node.cli import context
from cbir_node.cli.context import operator
from cbir_node.cli.display import say, table

app = typer.Typer()
users = typer.Typer(
    help="Manage the readers and administrators of the web page and the API.", no_args_is_help=True
)
app.add_typer(users, name="users")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Day = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Included.")]


@users.command("list")
def list_users() -> None:
    """List the users."""
    from cbir_node.services.access import accounts

    rows = [
        (
            one.name,
            "administrator" if one.is_administrator else "reader",
            "yes" if one.has_password else "no",
            one.tokens,
        )
        for one in accounts.accounts(context.node())
    ]
    say(
        table(("User", "Role", "Password", "Tokens"), rows)
        if rows
        else "No users. `users add NAME` adds one."
    )


@users.command()
def add(
    name: Name,
    admin: Annotated[bool, typer.Option("--admin", help="An administrator, not a reader.")] = False,
    no_password: Annotated[
        bool, typer.Option("--no-password", help="For a program with a token, or for single sign-on.")
    ] = False,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    from cbir_node.services.access import accounts

    accounts.add(
        context.node(), operator(), name, None if no_password else _password(), is_administrator=admin
    )
    say(f"Added {accounts.canonical(name)} as {accounts.role_name(admin)}.")


@users.command()
def password(name: Name) -> None:
    """Set a user's password, and end their sessions."""
    from cbir_node.services.access import accounts

    accounts.set_password(context.node(), operator(), name, _password())
    say(f"{name} has a new password.")


@users.command()
def role(name: Name, role: Literal["reader", "administrator"]) -> None:
    """Make a user a reader or an administrator."""
    from cbir_node.services.access import accounts

    accounts.set_role(context.node(), operator(), name, is_administrator=role == "administrator")
    say(f"{name} is now {accounts.role_name(role == 'administrator')}.")


@users.command()
def token(
    name: Name, days: Annotated[int, typer.Option(min=1, max=3650, help="How long it lasts.")] = 365
) -> None:
    """Print a new API token with a user's rights. It cannot be shown again."""
    from cbir_node.services.access import accounts

    print(accounts.new_token(context.node(), operator(), name, days))


@users.command()
def revoke(name: Name) -> None:
    """End a user's sessions and tokens."""
    from cbir_node.services.access import accounts

    accounts.revoke(context.node(), operator(), name)
    say(f"The sessions and tokens of {name} have ended.")


@users.command()
def remove(name: Name) -> None:
    """Remove a user. The audit trail keeps what they did."""
    from cbir_node.services.access import accounts

    accounts.remove(context.node(), operator(), name)
    say(f"Removed {name}.")


@app.command()
def audit(
    since: Day = None,
    until: Day = None,
    user: Annotated[str, typer.Option(metavar="NAME", help="Only what this user did.")] = "",
    patient: Annotated[str, typer.Option(metavar="ID", help="Only this patient, even after `forget`.")] = "",
) -> None:
    """Print, as CSV, who saw or changed which patient's data."""
    from cbir_node.services.access.audit import export

    days = (moment.date() if moment else None for moment in (since, until))
    sys.stdout.writelines(export(context.node(), operator(), *days, actor=user, patient_id=patient))


def _password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
