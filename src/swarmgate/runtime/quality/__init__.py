"""Takes callers' scores, finds the calls that they judge, and shares what is learned with the other nodes."""
