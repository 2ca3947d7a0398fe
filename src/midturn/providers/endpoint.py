"""Where requests go and which key goes with them."""

import base64
import functools
import ipaddress
import os

import attrs
import httpx

from midturn.core.errors import ConfigError
from midturn.providers.vendors import VENDORS, Vendor

# Anything shorter is a placeholder such as "none", and hiding it would garble messages.
_SHORTEST_SECRET = 6


@attrs.frozen(repr=False)
class Endpoint:
    """`vendor` is set if the URL is that vendor's own host."""

    base_url: httpx.URL
    vendor: Vendor | None
    authorization: str | None
    secrets: tuple[str, ...]

    def __str__(self) -> str:
        return str(self.base_url.copy_with(query=None))

    def url(self, path: str) -> httpx.URL:
        base = self.base_url.path.rstrip("/").removesuffix(path)
        return self.base_url.copy_with(path=base + path)

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[secret]")
        return text


def find_endpoint(vendor: Vendor, base_url: str | None, api_key: str | None) -> Endpoint:
    """A key from the environment goes only to its vendor's host, or to its base-URL variable's."""
    from_environment = os.environ.get(f"{vendor.variable}_BASE_URL", "").strip()
    url = _parse(base_url or from_environment or vendor.base_url)
    owner = _vendors_by_origin().get(_origin(url))
    redirected = from_environment and _origin(_parse(from_environment)) == _origin(url)
    if api_key is None and (key_owner := owner or (vendor if redirected else None)):
        variable = f"{key_owner.variable}_API_KEY"
        api_key = os.environ.get(variable, "").strip()
        if owner and not api_key and not _is_loopback(url.host):
            raise ConfigError(
                f"There is no API key for {url.host}. Set {variable}, or pass api_key."
            )

    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigError("The API key holds a line break or a non-ASCII character. Copy it again.")
    basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    authorization = f"Bearer {key}" if key else f"Basic {basic}" if url.userinfo else None
    in_query = [value for name, value in url.params.items() if "version" not in name]
    secrets = [s for s in (key, basic, url.password, *in_query) if len(s) >= _SHORTEST_SECRET]
    return Endpoint(url.copy_with(userinfo=b""), owner, authorization, tuple(secrets))


def _parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
            return url
    except httpx.InvalidURL:
        pass
    # It is not quoted, because it may hold a password or be a key in the wrong place.
    raise ConfigError("The base URL is not valid. Write it like http://localhost:8000/v1.")


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


@functools.cache
def _vendors_by_origin() -> dict[tuple[str, str, int | None], Vendor]:
    return {_origin(httpx.URL(vendor.base_url)): vendor for vendor in VENDORS.values()}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
