"""Goes past each stated limit under a cap on memory, and times each kind of input at ten times its usual size."""
