"""Starts `snap serve`, and talks to it."""

import json
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPMessage
from typing import NamedTuple

from support import needs
from support.processes import command


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes


class Client:
    def __init__(self, started):
        url, self.token = started["url"], started["token"]
        self.options = ["--unix-socket", url.removeprefix("unix:")] if url.startswith("unix:") else []
        self.url = "http://localhost" if self.options else url

    def curl(self, path, *options, status=200, input=None, token=None):
        header = f"Authorization: Bearer {self.token if token is None else token}"
        words = [needs.program("curl"), "-sS", "-w", "%{http_code}", "-H", header, *self.options, *options]
        output = subprocess.run([*words, f"{self.url}/api/v1{path}"], input=input, capture_output=True).stdout
        assert int(output[-3:]) == status, output
        return output[:-3]

    def send(self, method, path, body=None, *, token=None, headers=()):
        """Without starting a process, for tests that send many. A dict goes as JSON."""
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=60)) as connection:
            sent = {"Authorization": f"Bearer {token or self.token}", **dict(headers)}
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, f"/api/v1{path}", content, sent)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def ask(self, method, path, body=None, status=None, **more):
        answer = self.send(method, path, body, **more)
        assert answer.status in ([status] if status else [200, 201]), answer.body
        return json.loads(answer.body)

    def refusal(self, method, path, body=None, **more):
        answer = self.send(method, path, body, **more)
        return answer.status, json.loads(answer.body)["error"]["kind"]

    def new_token(self, access, **limit):
        return self.ask("POST", "/tokens", {"access": access, **limit})["token"]

    def get(self, path, *options, **more):
        return json.loads(self.curl(path, *options, **more))

    def post(self, path, status=200, **body):
        return self.get(path, "--json", json.dumps(body), status=status)

    def upload(self, path, archive, status=200):
        return self.get(path, "-T", "-", input=archive, status=status)


@contextmanager
def serving(*arguments):
    needs.program("curl")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command(["serve", "--json", *arguments]), **pipes) as process:
        try:
            yield (client := Client(json.loads(process.stdout.readline())))
        finally:
            process.terminate()
            output, errors = (each.decode() for each in process.communicate(timeout=30))
    client.printed = output + errors
    assert process.returncode == 0 and "Traceback" not in errors, errors
