"""Ledgers and recordings for the tests of replay."""

from swarmgate import config
from swarmgate.config import schema
from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.recorded import RecordedCall, Recording
from swarmgate.sim.replay.replay import replay
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.tables import LIMITS
from swarmgate.store.ledger.writer import Ledger

MIDNIGHT = 1_799_971_200.0
PRICE = {"input": 2, "output": 10}


def settings(model=None, *, small=None, provider=None, **top):
    """A config with the models `sim/big` and `sim/small`. `model` is the section of the first."""
    models = {"big": {"price": PRICE, **(model or {})}, "small": {"price": {"input": 0.2}} if small is None else small}
    return {"providers": {"sim": {"api": "external", "models": models, **(provider or {})}}, **top}


def call(at=0.0, **fields):
    """It costs $0.003, and took a second."""
    usual = {"model": "sim/big", "input_tokens": 1000, "output_tokens": 100, "served_by": "sim/big"}
    return RecordedCall(MIDNIGHT + at, **usual | {"served_seconds": 1.0, "ended_at": MIDNIGHT + at + 1} | fields)


def replayed(recording, *arguments, **named):
    """Takes a recording or a list of calls, and then the arguments of `settings`."""
    recording = recording if isinstance(recording, Recording) else Recording(recording)
    return replay(recording, config.from_mapping(settings(*arguments, **named)))


def calls_by_priority(run):
    return {label: len(waits) for label, waits in run.waits.items() if waits}


def answered(at, *, caller=None, kind="model", asked="sim/big", **fields):
    """A ledger's row for the same call as `call` makes."""
    usual = {"served_by": asked, "outcome": "ok", "status": 200, "attempts": 1, "duration_seconds": 1.0}
    usual["usage"] = Usage(1000, 100) if kind == "model" else NO_USAGE
    return CallRecord(kind, Caller(**caller or {}), asked, MIDNIGHT + at, **usual | fields)


def throttled(at, **fields):
    """A ledger's row for a call that got the provider's own 429."""
    return answered(at, **{"outcome": "error", "status": 429, "duration_seconds": 0.05, "usage": NO_USAGE} | fields)


def recorded(folder, records, limits=()):
    """Writes a ledger, and reads it as a recording."""
    ledger = Ledger(folder / FILE_NAME, schema.Ledger(retention_days=100 * 365))
    ledger.start()
    for record in records:
        ledger.add(record)
    for limit in limits:
        ledger.keep(LIMITS, limit.row)
    ledger.stop()
    return recordings.read(folder, None)
