"""Certificates from the openssl program, and servers that use them."""

import hashlib
import re
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from tests.support.programs import ROOT, Cli, Server

TOOLS = ROOT / "build/tools"
ADMIN = secrets.token_hex(32)
ADMIN_FLAGS = ("--admin-token-sha256", hashlib.sha256(ADMIN.encode()).hexdigest())


def certify(folder, name, authority=None, names="IP:127.0.0.1"):
    """Writes NAME.pem and NAME.key, and returns the first. Without an authority, it makes one."""
    folder.mkdir(exist_ok=True)
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if authority:
        command += ["-CA", authority, "-CAkey", authority.with_suffix(".key")]
        command += ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


class SecuredServer(Server):
    """With TLS, tokens and the page."""

    def __init__(self, folder, *flags, **options):
        self.authority = certify(folder / "tls", "authority")
        certificate = certify(folder / "tls", "server", self.authority)
        tls = ("--tls-cert", certificate, "--tls-key", certificate.with_suffix(".key"))
        super().__init__(
            folder / "secured", *tls, *ADMIN_FLAGS, "--http", "127.0.0.1:0", *flags, **options
        )
        self.admin = self.cli(ADMIN)

    def cli(self, token, **settings):
        return Cli(self.address, **{"token": token, "tls_ca": self.authority} | settings)

    def token(self, *grants):
        flags = [word for grant in grants for word in ("--grant", grant)]
        return self.admin.text("tokens", "--create", "test", *flags).strip()

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return get(self.url + path, headers, ssl.create_default_context(cafile=self.authority))


def get(url, headers=None, context=None, method="GET"):
    """The status and the text, never through a proxy."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    request = urllib.request.Request(url, headers=headers or {}, method=method)
    try:
        response = urllib.request.build_opener(*handlers).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def counted(metrics, name, method=r"\w+"):
    """The sum of a counter's series, for one method or for all."""
    series = rf'^tensorkeep_{name}{{.*method="{method}".*}} (\S+)$'
    return sum(map(float, re.findall(series, metrics, re.MULTILINE)))
