"""Durable sessions through HTTP, synced to disk, with a model that takes no time."""
