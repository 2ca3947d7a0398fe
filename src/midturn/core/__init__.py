"""Values, events, folds and transitions. Nothing here does I/O."""
