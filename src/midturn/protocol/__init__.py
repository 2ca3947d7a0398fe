"""What a session can be asked and what it answers, the same in process and over HTTP."""
