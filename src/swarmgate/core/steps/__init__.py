"""Steps: cheaper ways to make a model call, and the choice among them."""
