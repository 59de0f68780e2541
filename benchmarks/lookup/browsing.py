"""A reader's browser, as far as the node sees it: a login, six connections and a cache."""

import html
import re
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import httpx
import imagecodecs

PASSWORD = "only a benchmark"
_CONNECTIONS = 6
_ZSTD_START = bytes.fromhex("28b52ffd")
_IMAGES = re.compile(r'"(/api/cases/\S+version=\S+)"')
_STATIC = re.compile(r'(?:"|from ")(/static/[^"]+|\./\w+\.js)"')


class Browser:
    def __init__(self, address: str, user: str, encodings: str) -> None:
        self.client = httpx.Client(base_url=address, timeout=300, trust_env=False)
        self.client.headers["Accept-Encoding"] = encodings
        self._pool = ThreadPoolExecutor(_CONNECTIONS)
        self._cache: dict[str, httpx.Response] = {}
        form = self.get("/login").text
        self._load_static("/login", form)
        token = re.search(r'"csrf_token" value="(.*?)"', form)[1]
        self.client.post("/login", data={"username": user, "password": PASSWORD, "csrf_token": token})

    def get(self, address: str) -> httpx.Response:
        answer = self.client.get(address).raise_for_status()
        if answer.headers.get("Content-Encoding") == "zstd" and answer.content.startswith(_ZSTD_START):
            imagecodecs.zstd_decode(answer.content)  # httpx does that only with a further package
        if "accession=" in address and "sex=" not in address:
            assert "explanation" in answer.text, "A lookup found no similar case."
        return answer

    def open(self, address: str) -> tuple[float, float]:
        """Load a page, its scripts and styles, and every image that it names.

        Returns the seconds until the page had come, and until all had.
        """
        start = time.perf_counter()
        page = self.get(address).text
        page_s = time.perf_counter() - start
        self._load_static(address, page)
        assert list(self._pool.map(self.get, map(html.unescape, _IMAGES.findall(page))))
        return page_s, time.perf_counter() - start

    def _load_static(self, address: str, text: str) -> None:
        """Load the files that a page names, then those that these import, and so on."""
        texts, seen = {address: text}, set[str]()
        while new := {urljoin(at, one) for at in texts for one in _STATIC.findall(texts[at])} - seen:
            texts = dict(zip(new, self._pool.map(self._static, new), strict=True))
            seen |= new

    def _static(self, address: str) -> str:
        """Give a file. One in the cache is asked about again, unless it may be kept for good."""
        if address not in self._cache:
            self._cache[address] = self.get(address)
        elif "immutable" not in (held := self._cache[address].headers)["Cache-Control"]:
            assert self.client.get(address, headers={"If-None-Match": held["ETag"]}).status_code == 304
        return self._cache[address].text
