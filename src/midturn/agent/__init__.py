"""What callers hold: the agent, its handles, and `stream`."""
