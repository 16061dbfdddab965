"""Addresses of stores, such as chroma:./db#docs. Passwords are split off at once, and shown nowhere."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

# A password may hold any character, so it runs to the last "@".
_URL = re.compile(r"(?P<scheme>[\w+.-]+://)(?:(?P<user>[^:@/?]*)(?::(?P<password>.*))?@)?(?P<rest>[^@]*)", re.DOTALL)
_SECRET_OPTION = re.compile(r"(?i)\w*(password|passwd|pwd|key|token|secret)\w*\s*=\s*(.*)", re.DOTALL)
_OTHER_NAMES = {"postgresql": "pgvector", "postgres": "pgvector", "chromadb": "chroma"}


@dataclass(frozen=True)
class Address:
    store: str
    place: str  # a path, or a URL without its user and options
    collection: str | None = None
    user: str | None = field(default=None, repr=False)  # some stores take a token here
    password: str | None = field(default=None, repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.store}:{self.place}" + (f"#{self.collection}" if self.collection else "")

    @property
    def is_server(self) -> bool:
        return "://" in self.place

    @property
    def key(self) -> str | None:
        return self.options.get("api_key") or self.options.get("token") or self.password or self.user

    def scrubbed(self, text: str) -> str:
        secrets = [self.password or self.user, *(v for k, v in self.options.items() if _SECRET_OPTION.match(f"{k}="))]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return text

    @contextmanager
    def private_copy(self, marker: str = "") -> Iterator[str]:
        """Embedded clients write to a folder when they open it, and make one that is missing."""
        path = Path(self.place).expanduser()
        if not (path / marker).exists():
            raise FileNotFoundError(f"there is no {self.store} store at {path}" + f" (no {marker})" * path.is_dir())
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            copy = Path(folder) / "copy.db"
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
            for each in (copy, *copy.rglob("*")):  # the original may be read-only
                each.chmod(0o700)
            yield str(copy)


def parse(text: str) -> Address | None:
    """None for what looks like a file's name."""
    match = re.fullmatch(r"([A-Za-z][\w+]+):(.*)", text, re.DOTALL)
    if not match and not ("://" in text or re.search(r"(?i)\bpassword\s*=", text)):
        return None
    store, rest = (match[1].lower().partition("+")[0], match[2]) if match else ("", text)
    store, rest = _OTHER_NAMES.get(store, store), f"{store}:{rest}" if rest.startswith("//") else rest
    rest, _, collection = rest.rpartition("#") if re.search(r"#[^@#=&]*$", rest) else (rest, "", "")
    if "://" not in rest and not _SECRET_OPTION.search(rest) and not re.search(r":.*@", rest):
        return Address(store, rest, collection or None)

    # Options begin at a "?" that no password holds: one that comes straight after the host and path.
    split = re.fullmatch(r"(.*?(?:://|@)(?:\[[^]]*]|[^:@?]*)(?::\d+)?(?:/[^@?]*)?)\?(\w+=.*)", rest, re.DOTALL)
    rest, query = split.groups() if split else (rest, "")
    url = _URL.fullmatch(rest)
    if (
        not url
        or _SECRET_OPTION.search(url["rest"])
        or not re.fullmatch(r"(\[[^]]*]|[^:/]*)(:\d+)?(/.*)?", url["rest"])
    ):
        raise ValueError("cannot read the address; write it as STORE:SCHEME://USER:PASSWORD@HOST:PORT/PATH#NAME")
    options = {name: unquote(value) for name, _, value in (each.partition("=") for each in query.split("&") if each)}
    user, password = (part and unquote(part) for part in url.group("user", "password"))
    return Address(store, url["scheme"] + url["rest"], collection or None, user or None, password, options)
