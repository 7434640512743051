"""How hard pressed a gate is, as one number from 0.0 to 1.0."""
