"""Why a connection could not be made, in words. Drivers bury the reason, or leave it as a code."""

import os
import socket
import ssl
from collections.abc import Iterator

from streamapp.redaction import explain

_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and an address
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)
# The extensions whose lack strict verification refuses, by OpenSSL's code.
_LACKING = {
    85: "authorityKeyIdentifier=keyid",
    86: "subjectKeyIdentifier=hash",
    89: "basicConstraints=critical,CA:TRUE",
    92: "keyUsage=critical,keyCertSign,cRLSign",
}
_POSTGRES_HUNG_UP = "08003"
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


def why_not_connected(error: BaseException, *, if_closed: str = "") -> str:
    """``if_closed`` is what it may mean that the server hung up without a word."""
    chain = list(_chain(error))
    for cause in chain:
        if isinstance(cause, ssl.SSLError) and (reason := _tls_reason(cause)):
            return reason
    for cause in chain:
        if isinstance(cause, socket.gaierror):
            return f"the host name cannot be resolved ({cause.strerror})"
        if isinstance(cause, TimeoutError):
            return "no answer in time"
        if _is_hang_up(cause):
            return "the server closed the connection" + (if_closed and f": {if_closed}")
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ssl.SSLError):
            return os.strerror(cause.errno)
    return explain(error)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        if isinstance(error, BaseExceptionGroup):  # one attempt for each of the host's addresses
            error = error.exceptions[-1]
        else:
            error = error.__cause__ or error.__context__


def _is_hang_up(error: BaseException) -> bool:
    kinds = EOFError | ConnectionResetError | BrokenPipeError | ssl.SSLEOFError
    return isinstance(error, kinds) or getattr(error, "sqlstate", None) == _POSTGRES_HUNG_UP


def _tls_reason(error: ssl.SSLError) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        finding = error.verify_message.rstrip(".")
        if error.verify_code in _WRONG_NAME:
            return f"the server's certificate is for another host ({finding}): use a name in it"
        if error.verify_code in _UNKNOWN_AUTHORITY:
            return f"the server's certificate is not trusted ({finding}): check the CA file"
        if extension := _LACKING.get(error.verify_code):
            return (
                f"Python 3.13 and later refuse a certificate in the server's chain ({finding}): "
                f"issue that one again with the extension {extension}"
            )
        return f"the server's certificate is not valid ({finding})"
    code = getattr(error, "reason", None) or ""
    if code in _NOT_TLS:
        return "the server does not speak TLS on this port"
    if "ALERT" in code and ("CERTIFICATE" in code or "UNKNOWN_CA" in code):
        alert = code.partition("ALERT_")[2].replace("_", " ").lower()
        return f"the server wants a client certificate that it trusts ({alert})"
    if "ALERT_HANDSHAKE_FAILURE" in code:  # TLS 1.2 has no alert for a missing certificate
        return "the server refuses the TLS handshake: it may want a client certificate"
    return None
