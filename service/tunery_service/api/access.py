"""Who may ask what. It wraps the whole application, so no route can be left out."""

import base64
import binascii
import ipaddress
from functools import lru_cache

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tunery_service import limits
from tunery_service.api.errors import refusal
from tunery_service.service import Service
from tunery_service.store.tokens import Role, token_digest

_TOO_LONG = f"a request's body stops at {limits.REQUEST_BYTES // 2**20} MiB"
# A browser asks its user for the token, as a password, and then sends it with every request.
_CHALLENGE = {
    "WWW-Authenticate": 'Basic realm="Tunery: any user name, and a token as the password"'
}


class Access:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._needs_tokens = service.settings.needs_tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if refused := self._refusal(scope, headers):
                return await refused(scope, receive, send)
            if scope["method"] != "GET" and scope["path"] != "/v1/import":
                if int(headers.get(b"content-length", 0)) > limits.REQUEST_BYTES:
                    return await refusal(413, _TOO_LONG)(scope, receive, send)
                receive = _limited(receive)
        return await self._app(scope, receive, send)

    def _refusal(self, scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
        if (b"origin" in headers or b"sec-fetch-site" in headers) and _is_foreign(scope, headers):
            return refusal(403, "a page from another origin may not use this service")
        if not self._needs_tokens:
            # A page can point its own domain at 127.0.0.1, and so pass for the same origin.
            if _names_loopback(headers.get(b"host", b"localhost")):
                return None
            return refusal(403, "without tokens, the service answers only to a loopback name")
        if scope["path"] == "/healthz":
            return None
        role = self._service.roles.get(token_digest(_token(headers.get(b"authorization", b""))))
        if role is None:
            cause = (
                "a valid token is needed: set TUNERY_TOKEN, or send `Authorization: Bearer TOKEN`"
            )
            return refusal(401, cause, _CHALLENGE)
        needed = _needed_role(scope["method"], scope["path"])
        if role.includes(needed):
            return None
        return refusal(403, f"this needs a token with the role {needed}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=64)
def _names_loopback(header: bytes) -> bool:
    text = header.decode("latin-1")
    return is_loopback(
        text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    )


def _is_foreign(scope: Scope, headers: dict[bytes, bytes]) -> bool:
    site = headers.get(b"sec-fetch-site")
    if site is None:  # browsers send it only over HTTPS and to loopback
        return headers[b"origin"].partition(b"://")[2] != headers.get(b"host")
    follows_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
    return site not in (b"same-origin", b"none") and not follows_link


def _needed_role(method: str, path: str) -> Role:
    if method in ("GET", "HEAD") or path == "/v1/best":
        return Role.READ
    return Role.TUNE if path.startswith(("/v1/jobs", "/v1/preview")) else Role.ADMIN


def _token(header: bytes) -> bytes:
    scheme, _, value = header.partition(b" ")
    if scheme.lower() != b"basic":
        return value.strip()
    try:
        return base64.b64decode(value).partition(b":")[2]
    except binascii.Error:
        return b""


def _limited(receive: Receive) -> Receive:
    """For a body that comes in chunks, with no length given."""
    room = limits.REQUEST_BYTES

    async def limited() -> Message:
        nonlocal room
        message = await receive()
        room -= len(message.get("body", b""))
        if room < 0:
            raise HTTPException(413, _TOO_LONG)
        return message

    return limited
