"""API calls that both `create_backup` and the upgrade test make."""

import hashlib
import json
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from tests.support.stack import HttpApiClient


class Client(HttpApiClient):
    def request_json(self, method, path, body=None):
        """Return the JSON of a request that must succeed, with this server's origin removed."""
        response = self.request(method, path, body)
        assert response.status_code < 300, f"{method} {path}: {response.text}"
        return json.loads(response.text.replace(f"http://{self.address}/", "/"))

    def list_results(self, path):
        return self.request_json("GET", path)["results"]

    def read_file(self, run_id, path):
        query = urlencode({"path": path})
        url = f"http://{self.address}/api/v1/runs/{run_id}/files/content/?{query}"
        with urlopen(Request(url, headers={"Authorization": f"Bearer {self.token}"})) as response:
            return response.read()

    def hash_files(self, run_id):
        """Return the SHA-256 of each regular file in the run's workspace, by path."""
        return {
            entry["path"]: hashlib.sha256(self.read_file(run_id, entry["path"])).hexdigest()
            for entry in self.list_results(f"runs/{run_id}/files/")
            if entry["url"]
        }


def create_staff_client(stack):
    return Client(stack.url, stack.run_command("staff_token", "owner@localhost").strip())
