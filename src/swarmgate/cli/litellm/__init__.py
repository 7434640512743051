"""Converts the config of a LiteLLM proxy, for `swarmgate init --from`.

`files` reads the YAML into a tree of `settings`. `entries` reads each item of `model_list`, with the table in
`services`. `accounts` makes one provider of each URL and key. `routes` gives each name that clients send its
deployments and fallbacks, and `fronts` puts those names under base URLs. `conversion` writes the config, and
`summary` tells the user what to do next.

The tree remembers which settings were read. Every other one is listed with a line from `reasons`, so a setting that
this package has never heard of is not dropped silently. Nothing here reads the environment.
"""
