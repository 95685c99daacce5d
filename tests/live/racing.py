"""Two processes, one with a wrong clock, race to update one PostgreSQL row.

The row keeps an update only if it bears a later stamp. `python -m tests.live.racing 10000` counts
how many are lost with wall times for stamps, and with the cure of docs/writes.md.
"""

import os
import subprocess
import sys

import psycopg

from tests.library.sink import Sink
from tests.programs import faked_offset, postgresql
from tests.snippets import snippets

CURE = snippets("docs/writes.md", "python")[1]
WALL_TIMES = CURE.replace("causaltrace.observe(stored).sortable()", "str(time.time_ns())")
_TABLE = """
DROP TABLE IF EXISTS profiles;
CREATE TABLE profiles (id int PRIMARY KEY, fields text, stamp text, kept int DEFAULT 0);
INSERT INTO profiles (id) VALUES (42);
CREATE OR REPLACE FUNCTION count_kept() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN NEW.kept := OLD.kept + 1; RETURN NEW; END';
CREATE TRIGGER counting BEFORE UPDATE ON profiles FOR EACH ROW EXECUTE FUNCTION count_kept();
"""
_WRITER = """
import sys, time, psycopg

with psycopg.connect(sys.argv[1], autocommit=True) as database:
    print(flush=True)
    sys.stdin.read()
    for number in range(int(sys.argv[2])):
        save_profile(database, 42, str(number))
"""


def lost(url, code, updates, offset_s, endpoint):
    """How many updates the row did not keep."""
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(_TABLE)
        writers = [
            subprocess.Popen(
                [sys.executable, "-c", code + _WRITER, url, str(updates // 2)],
                env=os.environ | clock | {"CAUSALTRACE_ENDPOINT": endpoint},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            for clock in ({}, faked_offset(offset_s))
        ]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        for writer in writers:
            with writer:
                assert writer.wait() == 0
        return updates - database.execute("SELECT kept FROM profiles").fetchone()[0]


if __name__ == "__main__":
    with postgresql() as url, Sink() as sink:
        for offset_s in (2, -2):
            for name, code in (("wall times", WALL_TIMES), ("the cure", CURE)):
                count = lost(url, code, int(sys.argv[1]), offset_s, sink.url)
                print(f"A clock {offset_s:+} s off, with {name}: {count} lost", flush=True)
