"""Where a data file is: in the folder that KRL_DATA names, or else downloaded once from its pinned origin."""

import csv
import os
from pathlib import Path
from urllib.parse import quote

import pooch

from krl_dynamics import KRLError

HOST = "https://raw.githubusercontent.com"
with open(Path(__file__).with_name("origins.csv"), encoding="utf-8", newline="") as _file:
    ORIGINS = {row["file"]: row for row in csv.DictReader(_file)}

# Data whose terms the user must accept for themselves.
COMPETITIONS = {"loan/train.csv": "https://www.kaggle.com/gauravdesurkar/lt-vehicle-loan-default-prediction"}


def fetch(name: str) -> Path:
    """The path of a file that `origins.csv` lists. A download is checked against its hash, and kept in the cache."""
    folder = os.environ.get("KRL_DATA")
    if folder and (Path(folder) / name).is_file():
        return Path(folder) / name
    origin = ORIGINS[name]
    url = "/".join([HOST, origin["repository"], origin["commit"], quote(origin["path"])])
    remedy = f"Save it as {name} in a folder, and name that folder in KRL_DATA."
    if name in COMPETITIONS:
        raise KRLError(
            f"{name} is competition data, and is not downloaded for you. Read its terms at {COMPETITIONS[name]}; "
            f"the subset used here is {url}. {remedy}"
        )
    target = pooch.os_cache("krl-dynamics") / name
    try:
        return Path(pooch.retrieve(url, f"sha256:{origin['sha256']}", target.name, target.parent))
    except OSError as error:
        raise KRLError(f"Cannot download {url} ({type(error).__name__}). {remedy}") from error
    except ValueError as error:
        raise KRLError(f"The download of {url} does not have the pinned hash, and was discarded. {remedy}") from error
