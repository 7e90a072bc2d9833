"""A certificate authority for one run, and the variables that make a program trust it."""

import os
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import certifi
import trustme

from prefixkeep.support.regex import lazy_regex

# Each of these replaces what a client would trust, so the file has to hold that as well.
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
_NODE_EXTRA = "NODE_EXTRA_CA_CERTS"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = lazy_regex(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END [A-Z ]+-----")


def issue(hosts: Iterable[str]) -> tuple[bytes, ssl.SSLContext]:
    """Returns a new authority's certificate, and a server's context for `hosts`. Its key is not kept."""
    authority = trustme.CA(organization_name="prefixkeep")
    leaf = authority.issue_cert(*hosts, organization_name="prefixkeep")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1", "h2"])
    with _piped(leaf.cert_chain_pems[0].bytes()) as certificate, _piped(leaf.private_key_pem.bytes()) as key:
        context.load_cert_chain(certificate, key)
    return authority.cert_pem.bytes(), context


def trust(authority: bytes, folder: Path, current: Mapping[str, str]) -> dict[str, str]:
    """Writes bundles of the usual authorities, the user's own and ours to `folder`."""
    usual = [certifi.where(), ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES]
    own = [*(current.get(name, "") for name in _BUNDLES), *current.get("SSL_CERT_DIR", "").split(os.pathsep)]
    bundle, extra = folder / "bundle.pem", folder / "extra.pem"
    bundle.write_bytes(authority + _certificates_in(usual + own))
    extra.write_bytes(authority + _certificates_in([current.get(_NODE_EXTRA, "")]))
    return dict.fromkeys(_BUNDLES, str(bundle)) | {_NODE_EXTRA: str(extra)}


def _certificates_in(places: Iterable[str]) -> bytes:
    """Reads only the certificates from these files and folders, since one may hold a private key too."""
    found = []
    for place in dict.fromkeys(Path(os.path.realpath(name)) for name in places if name):
        for file in place.glob("*.[0-9]") if os.path.isdir(place) else [place]:
            with suppress(OSError):  # the program could not have read it either
                found += _CERTIFICATE.findall(file.read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(found))


@contextmanager
def _piped(content: bytes) -> Iterator[str]:
    """Yields a path from which `content` can be read once. `ssl` takes a key only by its path."""
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
