"""`token create`, `token list` and `token revoke` manage access tokens."""

from collections.abc import Iterable

import click

from lakemill.jsonform import word
from lakemill.v1.access_pb2 import CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, Role, Token
from lakemill_cli.app import App, command
from lakemill_cli.arguments import EnumWord
from lakemill_cli.listing import Listing


@command()
@click.argument("identity")
@click.option("--role", type=EnumWord(Role), default="viewer", help="What it may do. A viewer by default.")
@click.option("--scope", "scopes", multiple=True, metavar="SCHEMA[.TABLE]", help="Limit a viewer's rows to this.")
def create(app: App, identity: str, role: Role.ValueType, scopes: tuple[str, ...]) -> None:
    """Make a token for IDENTITY, and print its secret, which is never shown again."""
    response = app.client.access.CreateToken(CreateTokenRequest(identity=identity, role=role, scopes=scopes))
    app.out.note(f"Token {response.token.id} is for {identity}. Set LAKEMILL_TOKEN to its secret, shown only now.")
    app.out.result(response, Listing(("id", "secret"), [(response.token.id, response.secret)]), [response.secret])


@command("list")
def list_tokens(app: App) -> None:
    """List tokens, without their secrets."""
    response = app.client.pages(app.client.access.ListTokens, ListTokensRequest())
    app.out.result(response, _listing(response.tokens))


@command()
@click.argument("token_id", metavar="ID")
def revoke(app: App, token_id: str) -> None:
    """Make the token with this ID useless."""
    response = app.client.access.RevokeToken(RevokeTokenRequest(token_id=token_id))
    app.out.result(response, _listing([response.token]))


def _listing(tokens: Iterable[Token]) -> Listing:
    rows = (
        (x.id, x.identity, word(Role, x.role), " ".join(x.scopes), x.author, x.create_time, x.revoke_time)
        for x in tokens
    )
    return Listing(("id", "identity", "role", "scopes", "author", "created", "revoked"), rows, "No tokens.")


token = click.Group("token", [create, list_tokens, revoke], help="Create, list and revoke access tokens. For admins.")
