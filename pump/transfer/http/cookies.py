"""The cookies that a declared remote has set."""

from collections.abc import Mapping, Sequence
from http.cookies import CookieError, SimpleCookie

import aiohttp
from yarl import URL

MAX_COOKIES = 50
LONGEST_COOKIE = 8192


class Cookies:
    """One remote's cookie jar, in memory. It spares a site that logs in by redirect a login for each file."""

    def __init__(self) -> None:
        self._jar: aiohttp.CookieJar | None = None  # most servers set no cookie

    def keep(self, lines: Sequence[str], url: str) -> None:
        """Take the Set-Cookie headers of an answer."""
        for line in lines:
            if len(line) > LONGEST_COOKIE or not (line.isascii() and line.isprintable()):
                continue
            if self._jar is None or len(self._jar) >= MAX_COOKIES:
                # "unsafe" only allows a host that is an address.
                self._jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
            self._jar.update_cookies(_parse(line), URL(url, encoded=True))

    def add_to(self, headers: Mapping[str, str], url: str) -> Mapping[str, str]:
        """Return the headers with the cookies for this URL, or the same object if there are none to add.

        A cookie that the request has already comes first: it is from this file's own redirects, and the
        jar's may be from another file's login that is under way.
        """
        if self._jar is None:
            return headers
        own = [cookie for cookie in headers.get("Cookie", "").split("; ") if cookie]
        names = {cookie.partition("=")[0] for cookie in own}
        kept = self._jar.filter_cookies(URL(url, encoded=True))
        more = [f"{name}={cookie.value}" for name, cookie in kept.items() if name not in names]
        return {**headers, "Cookie": "; ".join(own + more)} if more else headers

    def clear(self) -> None:
        self._jar = None


def _parse(line: str) -> SimpleCookie:
    """Read one header as browsers do. SimpleCookie's own parser drops it for an attribute that is new."""
    pair, *attributes = line.split(";")
    name, _, value = (part.strip() for part in pair.partition("="))
    cookies = SimpleCookie()
    try:
        cookies[name] = value
    except CookieError:
        return SimpleCookie()
    for attribute in attributes:
        key, _, setting = (part.strip() for part in attribute.partition("="))
        if key.lower() in ("path", "expires", "max-age"):  # the jar is one server's, whatever the domain
            cookies[name][key] = setting
    return cookies
