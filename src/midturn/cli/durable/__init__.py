"""The chat on a session, in a store or at a server. Only those options import this."""
