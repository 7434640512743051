"""The URL at which a gateway cancels a task."""

import re
from urllib.parse import quote, urlencode

# Clients and proxies resolve a `.` or `..` segment, and the gateway refuses whatever could be decoded to one.
_UNFIT_FOR_A_PATH = re.compile(r"%|(^|[/\\])\s*\.\.?\s*($|[/\\;])")


def task_path(task: str, owner: str | None = None) -> str:
    """The name goes in the path where it can, since a gateway of the first release takes it nowhere else."""
    path = "/api/tasks"
    query = {"owner": owner} if owner else {}
    if task.isprintable() and not _UNFIT_FOR_A_PATH.search(task):
        path += f"/{quote(task)}"
    else:
        query["task"] = task
    return f"{path}?{urlencode(query)}" if query else path
