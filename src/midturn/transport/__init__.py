"""HTTP connections, server-sent events and the retry policy."""
