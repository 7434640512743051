"""Log lines, as text or as JSON. No line ever holds a key or a prompt."""

import json
import logging
from datetime import UTC, datetime

from swarmgate.core.record import CallRecord

_call_log = logging.getLogger("swarmgate.calls")


class _JsonFormatter(logging.Formatter):
    """Formats an entry as one JSON object, which includes any `fields` that were passed in `extra`."""

    def format(self, entry: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(entry.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": entry.levelname.lower(), "logger": entry.name, "message": entry.getMessage()}
        if entry.exc_info:
            line["exception"] = self.formatException(entry.exc_info)
        return json.dumps(line | getattr(entry, "fields", {}))


def set_up(*, as_json: bool) -> None:
    """Send all logs to standard error: ours from the level INFO, and other libraries' from WARNING."""
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")
    handler.setFormatter(_JsonFormatter() if as_json else text_formatter)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("swarmgate").setLevel(logging.INFO)
    logging.captureWarnings(True)


def log_call(record: CallRecord) -> None:
    """Log one line for a call that has ended."""
    fields = {
        "asked": record.asked,
        "served_by": record.served_by,
        "deployment": record.deployment,
        "key_name": record.caller.key,
        "agent": record.caller.agent,
        "task": record.caller.task,
        "priority": str(record.priority),
        "outcome": record.outcome,
        "queued_ms": round(record.queued_seconds * 1000),
        "duration_ms": round(record.duration_seconds * 1000),
        "changed": record.changed,
    }
    message = "%(asked)s %(priority)s %(outcome)s, waited %(queued_ms)d of %(duration_ms)d ms"
    _call_log.info(message, fields, extra={"fields": fields})
