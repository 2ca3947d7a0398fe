"""A terminal of the test's own, to type into and read."""

import contextlib
import os
import select
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.cli.server import PATIENCE


class Tmux:
    def __init__(self, socket, env):
        self._argv = ["tmux", "-u", "-f", os.devnull, "-S", socket]
        self._env = env
        self._client = None

    def __call__(self, *arguments):
        return subprocess.check_output([*self._argv, *arguments], env=self._env, text=True)

    def start(self, argv, cwd):
        """Run a command in a shell that then prints its status and the terminal's state."""
        argv = ["sh", "-c", 'tmux set-option -g @pid $$; exec "$@"', "sh", *argv]
        script = (
            f"before=$(stty -g); {shlex.join(argv)}; status=$?; "
            '[ "$before" = "$(stty -g)" ] && echo "restored, status $status"; exec cat'
        )
        self("new-session", "-d", "-x", "60", "-y", "20", "-c", cwd, "sh", "-c", script)
        # A control client is told of all output, so waiting for the screen needs no polling.
        self._client = subprocess.Popen(
            [*self._argv, "-C", "attach"],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def close(self):
        with self._client:
            self._client.kill()  # The server would wait for ever for its output to be read.
        self("kill-server")

    def type(self, text):
        self("send-keys", "-l", text)

    def press(self, *keys):
        self("send-keys", *keys)

    def enter(self, line):
        self.type(line)
        self.press("Enter")

    def show(self, variable):
        return self("display-message", "-p", f"#{{{variable}}}").strip()

    def wait_for(self, text, patience=PATIENCE):
        """Return the scrollback and the screen, once `text` is in them."""
        while text not in (screen := self("capture-pane", "-p", "-S", "-")):
            changed, _, _ = select.select([self._client.stdout], [], [], patience)
            assert changed, f"{text!r} never came:\n{screen}"
            assert os.read(self._client.stdout.fileno(), 2**16), "tmux ended"
        return screen


@contextlib.contextmanager
def open_tmux(argv, env, cwd="."):
    # pytest's own folders can be too deep for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        tmux = Tmux(f"{folder}/socket", env | {"LC_ALL": "C.UTF-8"})
        tmux.start(argv, Path(cwd).resolve())
        with contextlib.closing(tmux):
            yield tmux
