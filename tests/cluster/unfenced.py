"""The `midturn` command with a planted fault: it appends, and works on, without its lease."""

import sys

from midturn.cli import main
from midturn.sessions.node import Node
from midturn.stores.postgres import statements

if __name__ == "__main__":
    assert statements.FENCE in statements.COMMIT
    statements.COMMIT = statements.COMMIT.replace(statements.FENCE, "true")
    Node.lost_leases = lambda _: None
    sys.exit(main())
