"""A running `tensorkeep gateway`, and plain HTTP requests to it."""

import http.client
import json
import ssl
import urllib.parse

from tests.support.programs import Listener


class Gateway(Listener):
    def __init__(self, cli, *flags, authority=None, under=()):
        """`cli` says how to reach the server. `authority` has signed the gateway's certificate."""
        listen = () if "--listen" in flags else ("--listen", "127.0.0.1:0")
        super().__init__([*under, *cli.command("gateway", *listen, *flags)])
        self.url, self._authority = self.address, authority

    def open(self, path, method="GET", token=None, **headers):
        """Returns the response with its body unread. Sends the path as it is."""
        place = urllib.parse.urlsplit(self.url).netloc
        if self._authority:
            context = ssl.create_default_context(cafile=self._authority)
            connection = http.client.HTTPSConnection(place, timeout=60, context=context)
        else:
            connection = http.client.HTTPConnection(place, timeout=60)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        connection.request(method, path, headers=headers)
        return connection.getresponse()

    def status(self, path, **options):
        with self.open(path, **options) as response:
            return response.status

    def json(self, path, **options):
        with self.open(path, **options) as response:
            assert response.status == 200, response.read()
            return json.load(response)

    def files(self, run, revision="main", **options):
        """Returns the path of each file's URL at its commit, by the file's name."""
        info = self.json(f"/api/models/{run}/revision/{revision}", **options)
        names = [sibling["rfilename"] for sibling in info["siblings"]]
        return {name: f"/{run}/resolve/{info['sha']}/{urllib.parse.quote(name)}" for name in names}

    def read(self, path, **options):
        with self.open(path, **options) as response:
            assert response.status in (200, 206), response.read()
            return response.read()

    def folder(self, run, revision="main"):
        """Returns each file's bytes, by its name."""
        return {name: self.read(path) for name, path in self.files(run, revision).items()}


def contents_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
