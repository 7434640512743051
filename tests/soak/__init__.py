"""Two nodes under mixed traffic and every kind of trouble, and an audit of what became of each call.

`settings.py` has the features that a run may combine, `cluster.py` its processes, and `troubles.py` what befalls them.
`traffic.py`, `spenders.py` and `order.py` make the calls. `audit.py` and `budgets.py` judge the result.
"""
