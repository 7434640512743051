"""What providers, tools and agents say on the wire. Nothing here does any I/O.

A wire format is one shape of request and reply, such as Chat Completions. `wire` says what each must provide, each
has a module of its own, and `apis` says which provider carries which format at which path.
"""
