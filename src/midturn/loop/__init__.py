"""One turn: its steps, batches and compactions."""
