"""Defining a tool, running one call, and holding toolsets."""
