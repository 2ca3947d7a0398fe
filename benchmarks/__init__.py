"""midturn against its peers, and against its own targets. Run `nox -s bench`."""
