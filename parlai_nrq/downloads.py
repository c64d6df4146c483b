"""Fetching a file whole, or not at all."""

from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

from parlai_nrq.errors import NrqError
from parlai_nrq.files import atomic_write

_TIMEOUT_SECONDS = 30


def download(url: str, path: Path, advice: str) -> None:
    """Save `url` as `path`. If that fails, the error ends with `advice`."""
    with atomic_write(path, "wb") as file:
        try:
            with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                size = int(response.headers.get("content-length", 0)) or None
                with tqdm(total=size, desc=path.name, unit="B", unit_scale=True, delay=1) as bar:
                    for chunk in response.iter_content(1 << 20):
                        bar.update(file.write(chunk))
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            answer = getattr(error, "response", None)
            cause = "no answer, or a cut-off one" if answer is None else f"HTTP {answer.status_code}"
            raise NrqError(f"{url} could not be downloaded ({cause}). {advice}") from error
