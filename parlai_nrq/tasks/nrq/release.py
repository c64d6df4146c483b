"""Fetching the data that Mai and Carson-Berndsen released."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from parlai_nrq.downloads import download
from parlai_nrq.errors import NrqError

RELEASE_URL = "https://storage.googleapis.com/anonymous11/"


def download_release(datapath: str, archive: str, member: str) -> Path:
    """The folder that holds `member` of the archive. It appears whole or not at all."""
    folder = Path(datapath) / "nrq" / Path(archive).stem
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                packed, unpacked = Path(scratch) / archive, Path(scratch) / "unpacked"
                download(RELEASE_URL + archive, packed, "Unpack a copy of it and name its folder instead.")
                try:
                    shutil.unpack_archive(packed, unpacked)
                except (shutil.ReadError, zipfile.BadZipFile, zlib.error) as error:
                    raise NrqError(f"{RELEASE_URL}{archive} is not a whole zip file") from error
                if (found := next(unpacked.rglob(member), None)) is None:
                    raise NrqError(f"{RELEASE_URL}{archive} holds no {member}")
                found.parent.rename(folder)
    return folder
