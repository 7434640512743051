"""The dashboard: its files, and the data that it polls."""
