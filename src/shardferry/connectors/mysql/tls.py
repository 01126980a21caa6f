"""A URL's TLS options as the driver takes them, and what to do when a handshake is refused."""

import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from shardferry.errors import ConfigError
from shardferry.model.workflow import Endpoint

# OpenSSL's codes for a certificate that is sound, but made out to another host name or address.
_OTHER_HOST = (62, 64)


def arguments(endpoint: Endpoint) -> dict[str, Any]:
    options = endpoint.options
    implied = "verify_ca" if "ssl_ca" in options else "required" if "ssl_cert" in options else "preferred"
    mode = options.get("ssl_mode", implied)
    if mode == "disabled":
        return {"ssl_disabled": True}
    if mode == "preferred" and "ssl_cert" not in options:
        return {}
    authority, certificate, key = files = [options.get(name) for name in ("ssl_ca", "ssl_cert", "ssl_key")]
    try:
        versions = tuple((found.st_ino, found.st_mtime_ns) for found in (Path(f).stat() for f in files if f))
        return {"ssl": _context(mode, authority, certificate, key, versions)}
    except OSError as error:
        raise ConfigError(
            f"the TLS files of {endpoint} cannot be used: {error}", remedy="Check ssl_ca, ssl_cert and ssl_key."
        ) from None


def remedy_for(error: BaseException) -> str | None:
    """None unless one side refused the other's certificate, which no retry can fix."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _OTHER_HOST:
            return "Connect by a name that the server's certificate has, or set ssl_mode=verify_ca."
        return "Name the authority that signed the server's certificate as ssl_ca in the shard's URL."
    if isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or ""):
        return "Give ssl_cert and ssl_key from an authority that the server trusts."
    return None


@lru_cache
def _context(
    mode: str, authority: str | None, certificate: str | None, key: str | None, _versions: object
) -> ssl.SSLContext:
    """`_versions` changes with the files, so that a worker takes up a renewed certificate."""
    context = ssl.create_default_context(cafile=authority)
    # The certificates that MySQL makes for itself do not pass the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("verify") else ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key, _no_passphrase)
    return context


def _no_passphrase() -> NoReturn:
    """OpenSSL would otherwise ask at the terminal, and a worker has none."""
    raise ConfigError("ssl_key has a passphrase", remedy="Decrypt it: openssl pkey -in LOCKED.pem -out KEY.pem")
