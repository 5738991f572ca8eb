"""A real browser, which may reach nothing but the page that it is given."""

import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest


@contextmanager
def browsing(width=1400, allowed="http://127.0.0.1"):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page(
            viewport={"width": width, "height": 900}
        )
        page.set_default_timeout(60_000)
        seen = SimpleNamespace(page=page, errors=[], outside=[])
        page.on("console", lambda message: message.type == "error" and seen.errors.append(message.text))
        page.on("pageerror", lambda error: seen.errors.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith((allowed, "data:", "blob:")) or seen.outside.append(request.url),
        )
        yield seen


@contextmanager
def serving(*command, env=None):
    """Yields the address of the server that the command starts, given `--port`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = psutil.Popen([*map(str, command), "--port", str(port)], env=env, stdout=subprocess.DEVNULL)
    try:
        while True:
            assert server.poll() is None
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.3)
        yield f"http://127.0.0.1:{port}"
    finally:
        for process in (*server.children(recursive=True), server):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def read_report(file, width=375):
    """The page's text, once it has passed what every report must."""
    with browsing(width, allowed=file.as_uri()) as seen:
        seen.page.goto(file.as_uri())
        assert (seen.errors, seen.outside) == ([], [])
        assert seen.page.evaluate("document.documentElement.scrollWidth") <= width
        assert seen.page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert seen.page.locator("b, script").count() == 0
        return seen.page.locator("body").text_content()
