"""How every view says that a gateway only observes."""

NOTHING_IS_ENFORCED = "Nothing is enforced (mode: observe). No gate or budget holds, changes or refuses a call."
