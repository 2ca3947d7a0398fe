"""The tiny model's file: downloaded and converted once, and either whole or absent."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from midturn.core.errors import ModelError, describe

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"
SOURCES = ("config.json", "tokenizer_config.json", "tokenizer.json", "model.safetensors")

# A new revision or conversion needs a new name, or caches would keep the old one.
FILE_NAME = "SmolLM2-360M-Instruct-Q8_0.gguf"


def cache_directory() -> Path:
    if chosen := os.environ.get("MIDTURN_CACHE_DIR", "").strip():
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "midturn"


def tiny_model() -> Path:
    path = cache_directory() / FILE_NAME
    try:
        build_once(path, _download_and_convert)
    except OSError as error:
        raise ModelError(
            f"It cannot be stored in {path.parent}: {error}",
            remedy="Set MIDTURN_CACHE_DIR to a writable directory with 1.2 GB free.",
        ) from None
    return path


def build_once(path: Path, build: Callable[[Path], None]) -> None:
    """Unless `path` exists, call `build` to write a draft of it, in a directory for scratch."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Released however its holder ends.
        if path.exists():
            return
        scratch = path.with_suffix(".partial")
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed process left.
        scratch.mkdir()
        try:
            draft = scratch / path.name
            build(draft)
            with draft.open("rb") as file:
                os.fsync(file)
            draft.replace(path)
        finally:
            shutil.rmtree(scratch)


def _download_and_convert(draft: Path) -> None:
    # Imported late, so that a cached start pays for neither.
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    from midturn.local.convert import convert

    _tell(f"Downloading {REPOSITORY} (726 MB, once) to {cache_directory()}")
    try:
        # With no network this fails at once, where a download would retry for 23 s in silence.
        get_hf_file_metadata(hf_hub_url(REPOSITORY, SOURCES[0], revision=REVISION), token=False)
        for name in SOURCES:
            hf_hub_download(
                REPOSITORY, name, revision=REVISION, local_dir=draft.parent, token=False
            )
    except Exception as error:  # noqa: BLE001 - the hub's and its HTTP client's share no base.
        raise ModelError(
            f"The download of {REPOSITORY} failed: {describe(error.__cause__ or error)}",
            remedy="Check the connection to huggingface.co, and that the disk has 1.2 GB free.",
        ) from None
    _tell("Converting it to GGUF")
    convert(draft.parent, draft)


def _tell(news: str) -> None:
    # Only at a terminal, like the hub's progress bars.
    if os.isatty(2):
        sys.stderr.write(f"{news}\n")
