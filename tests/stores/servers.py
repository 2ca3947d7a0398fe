"""A throw-away PostgreSQL, and empty stores on it or on another."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.parse
from pathlib import Path

import psycopg

PATIENCE = 120
FAST, IMMEDIATE = signal.SIGINT, signal.SIGQUIT  # The second leaves a crash to recover from.

# PostgreSQL refuses to run as root.
_AS_USER = {"user": "postgres"} if os.geteuid() == 0 else {}


def program(name):
    """Debian keeps the server's programs off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    assert found, f"PostgreSQL's {name} is not installed. On Debian: apt-get install postgresql"
    return found


class Postgres:
    """It listens only on a socket in its own folder. Only the role "guarded" needs a password."""

    def __init__(self, folder, settings):
        self.folder = folder
        self.url = f"postgresql://postgres@{urllib.parse.quote(str(folder), safe='')}:5432/postgres"
        self.log = folder / "log"
        self.process = None
        self._data = folder / "data"
        self._settings = {"listen_addresses": "", "port": 5432, **settings}

    def make(self):
        self._fill("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C")
        rules = ["all guarded scram-sha-256", "all all trust", "replication all trust"]
        (self._data / "pg_hba.conf").write_text("".join(f"local {rule}\n" for rule in rules))

    def make_standby_of(self, primary):
        self._fill("pg_basebackup", "--write-recovery-conf", "--checkpoint=fast", "-d", primary.url)

    def _fill(self, name, *options):
        if _AS_USER:
            shutil.chown(self.folder, **_AS_USER)
        command = [program(name), "--no-sync", *options, "-D", self._data]
        made = subprocess.run(command, capture_output=True, cwd=self.folder, **_AS_USER)
        assert not made.returncode, made.stderr.decode()

    def start(self):
        command = [program("postgres"), "-D", self._data, "-k", self.folder]
        command += [f"--{name}={value}" for name, value in self._settings.items()]
        with self.log.open("ab") as file:
            self.process = subprocess.Popen(command, stderr=file, cwd=self.folder, **_AS_USER)
        deadline = time.monotonic() + PATIENCE
        while True:
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(self.url).close()
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def stop(self, how=IMMEDIATE):
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(PATIENCE)

    def restart(self, how=IMMEDIATE, away=0):
        self.stop(how)
        time.sleep(away)
        self.start()


@contextlib.contextmanager
def running_postgres(standby_of=None, **settings):
    with tempfile.TemporaryDirectory(prefix="midturn-pg-") as folder:
        server = Postgres(Path(folder), settings)
        try:
            if standby_of is None:
                server.make()
            else:
                server.make_standby_of(standby_of)
            server.start()
            yield server
        finally:
            server.stop()


def execute(url, statement, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def with_parameters(url, **parameters):
    """Of two parameters with one name, the later counts."""
    query = urllib.parse.urlencode(parameters, quote_via=urllib.parse.quote)
    return f"{url}{'&' if '?' in url else '?'}{query}"


@contextlib.contextmanager
def empty_store(url):
    """The URL of a new schema. Its connections go by its name in pg_stat_activity."""
    schema = f"test_{secrets.token_hex(8)}"
    execute(url, f"CREATE SCHEMA {schema}")
    try:
        yield with_parameters(url, options=f"-csearch_path={schema}", application_name=schema)
    finally:
        execute(url, f"DROP SCHEMA {schema} CASCADE")
