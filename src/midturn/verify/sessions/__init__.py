"""Checking durable sessions: what is stored, against what was asked and what really happened."""
