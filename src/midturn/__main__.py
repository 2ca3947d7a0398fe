"""`python -m midturn`."""

from midturn.cli import main

raise SystemExit(main())
