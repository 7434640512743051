"""`swarmgate replay`: what a config would have done with recorded traffic."""
