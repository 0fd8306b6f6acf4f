"""Passing a server's requests on to the real upstream, so that they can be recorded."""

import http.client
import os
import ssl
import urllib.request
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Final

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.config.servers import Server, Upstream, expand
from mcp_lockstep.launch.fakes.upstream import ReceivedRequest
from mcp_lockstep.launch.sandbox.session import TRUST_VARIABLES

_SECONDS: Final = 600
# These belong to one connection. Without Accept-Encoding, the answer comes uncompressed.
_NOT_PASSED_ON: Final = (
    *("host", "connection", "proxy-connection", "keep-alive", "transfer-encoding", "content-length"),
    *("accept-encoding", "expect"),
)


class Relay:
    def __init__(self, server: Server, url: str) -> None:
        """`url` is the fake's. Of `upstream.env`, which may hold a made-up key, only `{upstream}` applies."""
        settings = {**server.env, **(server.upstream.env if server.upstream else {})}
        faked = {name: text for name, text in settings.items() if "{upstream}" in text}
        env = {name: text for name, text in server.env.items() if "{upstream}" not in text}
        self._url = url
        self._real_urls: dict[str, str] = {}
        """The real start of a URL, by the start that the server was given."""
        for name, text in faked.items():
            real = expand(env[name], {}) if name in env else os.environ.get(name)
            own = text.replace("{upstream}", url).rstrip("/")
            # Two services under one URL could not be told apart, so only a sandbox records the second.
            if real and self._real_urls.setdefault(own, real.rstrip("/")) == real.rstrip("/"):
                env[name] = text
            elif real:
                env[name] = real
        self.server = replace(server, env=env, upstream=Upstream())

    def __call__(self, exchange: ReceivedRequest) -> ScriptedReply:
        url, request = exchange.url, exchange.request
        if own := max(filter(url.startswith, self._real_urls), key=len, default=None):
            url = self._real_urls[own] + url[len(own) :]
        elif url.startswith(f"{self._url}/"):
            return ScriptedReply(502, f"mcp-lockstep knows no real URL for {request['path']}")
        headers = {name: text for name, text in request["headers"].items() if name not in _NOT_PASSED_ON}
        asked = urllib.request.Request(url, exchange.content or None, headers, method=request["method"])
        try:
            with self._opener.open(asked, timeout=_SECONDS) as response:
                passed = ((name.lower(), text) for name, text in response.headers.items())
                headers = {name: text for name, text in passed if name not in _NOT_PASSED_ON}
                return ScriptedReply(response.status, response.read(), headers)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return ScriptedReply(502, f"mcp-lockstep could not reach {request['host']}: {error}")

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """It trusts what the server was told to trust, and leaves redirects and errors to the server."""
        context = ssl.create_default_context()
        for name in TRUST_VARIABLES:
            if file := self.server.env.get(name, os.environ.get(name)):
                with suppress(OSError):
                    context.load_verify_locations(self.server.cwd / expand(file, {}))
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
        return opener
