"""A ticket server of five tools. DATABASE_URL names a PostgreSQL, for a pool, or else a SQLite file."""

import atexit
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

Query = Callable[..., list[Any]]
Id = Annotated[int, Field(description="The ticket's id.", ge=1, le=1_000_000)]
Text = Annotated[str, Field(description="Plain text.", min_length=1, pattern=r"^[^\x00]*$")]
READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
WRITES = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)


class Ticket(BaseModel):
    id: int
    title: str
    priority: int
    status: str
    comments: list[str]


def on_postgresql(url: str) -> Query:
    from psycopg_pool import ConnectionPool

    pool = ConnectionPool(url, min_size=2, open=True, kwargs={"prepare_threshold": 0})
    atexit.register(pool.close)

    def query(statement: str, *values: object) -> list[Any]:
        with pool.connection() as connection:
            return connection.execute(statement.replace("?", "%s"), values).fetchall()

    return query


def on_sqlite(file: str) -> Query:
    """It opens the file for each query, so that the gate need not restart it either."""
    schema = Path(__file__).with_name("schema.sql").read_text().replace("GENERATED ALWAYS AS IDENTITY", "")

    def query(statement: str, *values: object) -> list[Any]:
        is_new = not Path(file).exists()
        with closing(sqlite3.connect(file)) as connection, connection:
            connection.executescript("PRAGMA synchronous = OFF;" + (schema if is_new else ""))
            return connection.execute(statement, values).fetchall()

    return query


def register(server: MCPServer) -> None:
    url = os.environ["DATABASE_URL"]
    query = on_postgresql(url) if url.startswith("postgres") else on_sqlite(url)

    def ticket(number: int) -> Ticket:
        for title, priority, status in query(
            "SELECT title, priority, status FROM tickets WHERE id = ?", number
        ):
            comments = [
                body for (body,) in query("SELECT body FROM comments WHERE ticket = ? ORDER BY id", number)
            ]
            return Ticket(id=number, title=title, priority=priority, status=status, comments=comments)
        raise ToolError("No such ticket.")

    @server.tool(annotations=WRITES)
    def create_ticket(
        title: Text, priority: Annotated[int, Field(description="1 is the most urgent.", ge=1, le=3)] = 2
    ) -> Ticket:
        """Open a new ticket."""
        return ticket(
            query("INSERT INTO tickets (title, priority) VALUES (?, ?) RETURNING id", title, priority)[0][0]
        )

    @server.tool(annotations=READS)
    def get_ticket(ticket_id: Id) -> Ticket:
        """Show one ticket with its comments."""
        return ticket(ticket_id)

    @server.tool(annotations=READS)
    def list_tickets() -> list[Ticket]:
        """List the open tickets: the most urgent first, and of those the oldest."""
        found = query("SELECT id FROM tickets WHERE status = 'open' ORDER BY priority, id")
        return [ticket(number) for (number,) in found]

    @server.tool(annotations=WRITES)
    def add_comment(ticket_id: Id, body: Text) -> Ticket:
        """Add a comment to a ticket."""
        query("INSERT INTO comments (ticket, body) VALUES (?, ?) RETURNING id", ticket(ticket_id).id, body)
        return ticket(ticket_id)

    @server.tool(annotations=WRITES)
    def close_ticket(ticket_id: Id) -> Ticket:
        """Close a ticket, which takes it off the list."""
        query("UPDATE tickets SET status = 'closed' WHERE id = ? RETURNING id", ticket_id)
        return ticket(ticket_id)


if __name__ == "__main__":
    alone = MCPServer("tickets", log_level="WARNING")
    register(alone)
    alone.run()
