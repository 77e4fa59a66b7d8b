"""Everything that a person decided about an audit, step by step, in an SQLite file that outlasts the audit's own."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ccm_gpu.errors import UserError

ANSWERS_FILE = "answers.sqlite"
# A number is never given twice, so the numbers alone tell whether another process has added or undone a step.
_TABLE = """CREATE TABLE IF NOT EXISTS steps (
    number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT DEFAULT CURRENT_TIMESTAMP, action TEXT, content TEXT)"""


class Action(StrEnum):
    LABEL = "label"  # the values are each path's label
    EXCLUDE = "exclude"  # the keys of the values are paths, which all targets then leave out
    REOPEN = "reopen"  # the keys of the values are paths, whose answer or exclusion is withdrawn
    MERGE = "merge"  # the values are each label's new name


class Step(NamedTuple):
    action: Action
    target: str
    values: Mapping[str, str]


class Log:
    """Any number of threads and processes may share one RUN's log."""

    def __init__(self, run: Path) -> None:
        self._file = run / ANSWERS_FILE
        self._known: dict[int, Step] = {}

    def steps(self) -> dict[int, Step]:
        """The steps on disk now, by their numbers and in their order."""
        if not self._file.exists():
            return {}
        with self._connected() as database:

            def read(number: int) -> Step:
                query = "SELECT action, content FROM steps WHERE number = ?"
                action, content = database.execute(query, [number]).fetchone()
                return Step(Action(action), *json.loads(content))

            known, numbers = self._known, database.execute("SELECT number FROM steps ORDER BY number").fetchall()
            self._known = steps = {number: known.get(number) or read(number) for (number,) in numbers}
        return steps

    def add(self, step: Step) -> int:
        """Returns the step's number, once it is on disk."""
        with self._connected("IMMEDIATE") as database:
            content = json.dumps([step.target, step.values])  # JSON can spell a file name that is not UTF-8
            cursor = database.execute("INSERT INTO steps (action, content) VALUES (?, ?)", [step.action, content])
        assert cursor.lastrowid is not None
        return cursor.lastrowid

    def remove(self, number: int) -> None:
        with self._connected("IMMEDIATE") as database:
            database.execute("DELETE FROM steps WHERE number = ?", [number])

    def change_paths(self, new_paths: Mapping[str, str]) -> None:
        """All steps are written anew, in their order and with their times, so that other processes read them again."""
        with self._connected("IMMEDIATE") as database:
            steps = database.execute("SELECT time, action, content FROM steps ORDER BY number").fetchall()
            database.execute("DELETE FROM steps")
            for time, action, content in steps:
                target, values = json.loads(content)
                if action != Action.MERGE:
                    values = {new_paths.get(path, path): value for path, value in values.items()}
                row = [time, action, json.dumps([target, values])]
                database.execute("INSERT INTO steps (time, action, content) VALUES (?, ?, ?)", row)

    @contextmanager
    def _connected(self, lock: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        """One transaction."""
        try:
            with closing(sqlite3.connect(self._file, timeout=30, isolation_level=None)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")  # a commit then outlasts even a power cut
                database.execute(_TABLE)
                database.execute(f"BEGIN {lock}")
                yield database
        except sqlite3.Error as error:
            raise UserError(f"{self._file}: {error}; check the file, the free space and the permissions") from error
