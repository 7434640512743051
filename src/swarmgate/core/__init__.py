"""Gates, quotas, pressure and steps. Nothing here does I/O or awaits, and all of it is told the time."""
