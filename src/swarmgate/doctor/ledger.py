"""Whether a gateway could write its ledger. Nothing is created, written or migrated. Everything here blocks."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.doctor import network
from swarmgate.doctor.findings import Finding, Verdict
from swarmgate.doctor.quoting import Quoter
from swarmgate.store.ledger.database import DATABASE_ERRORS, Address, open_ledger
from swarmgate.store.ledger.layout import FORMAT_VERSION

SUBJECT = "ledger"
_FREE_BYTES_MIN = 10_000_000
_OTHER_FOLDER = "or set `data_dir` to another folder"
# By a sign in the error's message: what to do. The first that matches holds.
_REMEDIES = {
    r"from a newer Swarmgate": "Upgrade Swarmgate here, or give this gateway another ledger.",
    r"not a database|malformed|not a Swarmgate ledger": f"Restore it from a backup, move it away, {_OTHER_FOLDER}.",
    r"database is locked": "Another program holds its lock. Stop that program, and try again.",
    r"password authentication|no password supplied|role .* does not exist": (
        "Correct the user and the password in `ledger.url`."
    ),
    r"pg_hba\.conf": "Let this machine in, in the server's pg_hba.conf. It may need ?sslmode=require in `ledger.url`.",
    r"database .* does not exist": "Create the database, or correct its name. The gateway makes only its tables.",
    r"read-only": "Point `ledger.url` at the primary, and not at a replica.",
    r"search path|another program's table": (
        "Create a schema that this user owns, and end `ledger.url` with ?options=-csearch_path%3DSCHEMA."
    ),
    r"this user may not|permission denied": "Connect as the user that owns the ledger, or grant this one that right.",
}


def check_ledger(address: Address, seconds: float, quoter: Quoter) -> Finding:
    try:
        if isinstance(address, Path):
            return _check_file(address)
        from swarmgate.store.ledger.postgres import writable_version  # psycopg is an extra.

        return _about_format(address, writable_version(address, seconds))
    except DATABASE_ERRORS as error:
        return _about_failure(address, error, quoter)


def timed_out(address: Address) -> Finding:
    if isinstance(address, PostgresUrl):
        return _unreached(address, network.Fault.SILENT)
    return Finding(SUBJECT, Verdict.FAILED, f"{address} could not be read in time.", "Check its disk and its lock.")


def _check_file(path: Path) -> Finding:
    folder = next(each for each in path.absolute().parents if os.path.lexists(each))
    if not folder.is_dir():
        return _unwritable(path, f"{folder} is no folder", f"Move that away, {_OTHER_FOLDER}.")
    if path.is_dir():
        return _unwritable(path, "it is a folder", f"Move that away, {_OTHER_FOLDER}.")
    # SQLite keeps two more files beside the ledger, so it must be able to write in the folder too.
    files = [path.with_name(path.name + ending) for ending in ("", "-wal", "-shm")]
    for each in (folder, *filter(os.path.exists, files)):
        if not os.access(each, os.W_OK):
            remedy = f"Let the gateway's user write there, {_OTHER_FOLDER}."
            return _unwritable(path, f"this user may not write to {each}", remedy)
    if shutil.disk_usage(folder).free < _FREE_BYTES_MIN:
        return _unwritable(path, "its disk is full", f"Free some space, {_OTHER_FOLDER}.")
    if not path.exists() or path.stat().st_size == 0:
        return _about_format(path, 0)
    with closing(open_ledger(path, write=False)) as database:
        return _about_format(path, database.execute("PRAGMA user_version").fetchone()[0])


def _unwritable(path: Path, cause: str, remedy: str) -> Finding:
    return Finding(SUBJECT, Verdict.FAILED, f"{path} cannot be written, since {cause}.", remedy)


def _about_format(address: Address, version: int) -> Finding:
    if version == 0:
        return Finding(SUBJECT, Verdict.OK, f"There is none yet at {address}. The gateway can create it.")
    message = f"{address} opens, and can be written."
    if version < FORMAT_VERSION:
        message += f" The gateway will migrate it from format {version} to {FORMAT_VERSION} when it starts."
    return Finding(SUBJECT, Verdict.OK, message)


def _about_failure(address: Address, error: Exception, quoter: Quoter) -> Finding:
    # The address is safe to print as it is. libpq begins by saying again where it tried to connect.
    cause = re.sub(r".*connection to server .*? failed: (FATAL: )?", "", str(error).removeprefix(str(address)))
    is_own_sentence = cause.startswith(" ") and not isinstance(error, sqlite3.Error)
    cause = quoter.quote(cause.removeprefix(":")).rstrip(".")
    message = f"{address} {cause}." if is_own_sentence else f"{address} cannot be used: {cause}."
    for sign, remedy in _REMEDIES.items():
        if re.search(sign, str(error)):
            return Finding(SUBJECT, Verdict.FAILED, message, remedy)
    if isinstance(address, Path):
        return Finding(SUBJECT, Verdict.FAILED, message, f"Check the file and its disk, {_OTHER_FOLDER}.")
    if fault := network.fault_in(error):
        return _unreached(address, fault)
    return Finding(SUBJECT, Verdict.FAILED, message, "Check `ledger.url`, and see the server's log.")


def _unreached(address: PostgresUrl, fault: network.Fault) -> Finding:
    trust = "end `ledger.url` with ?sslrootcert=FILE"
    return network.unreached(SUBJECT, fault, server=str(address), key="ledger.url", trust=trust)
