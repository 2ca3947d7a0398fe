"""The peers' versions, and an environment for each."""

import subprocess
import sys
import venv

from benchmarks.lab import ROOT

SDK = ["openai[aiohttp]==3.77.0", "aiohttp==3.14.5", "uvloop==0.24.0"]
PEERS = {
    "agno": ["agno==3.1.10", *SDK],
    "strands": ["strands-agents[openai]==1.72.0", *SDK],
}


def install(peer: str) -> str:
    """Return the Python of the peer's environment, which is made again if its pins change."""
    folder = ROOT / ".nox" / "peers" / peer
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *PEERS[peer]])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {peer}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[peer]], check=True)
        receipt.write_text(wanted)
    return str(python)
