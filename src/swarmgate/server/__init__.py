"""HTTP: routes, keys, the relay and the admin API."""
