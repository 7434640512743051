"""The dashboard's history, from the ledger."""

from swarmgate.server.dashboard.history.routes import ROUTES, HistoryRoutes

__all__ = ["ROUTES", "HistoryRoutes"]
