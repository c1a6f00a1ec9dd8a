"""The system's Firefox, over WebDriver BiDi. Playwright drives only its own builds reliably."""

import json
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

import websocket


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, count(), []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.tab = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != number:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url, viewport):
        self.call("browsingContext.setViewport", context=self.tab, viewport=viewport)
        self.call("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def evaluate(self, function):
        expression = f"({function})().then(JSON.stringify)"
        target = {"context": self.tab}
        done = self.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert done["type"] == "success", done
        return json.loads(done["result"]["value"])


@contextmanager
def running_firefox(program, profile):
    command = [program, "--headless", "--no-remote", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--remote-debugging-port=0"], **quiet) as browser:
        try:
            file, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + 120
            while not (file.exists() and file.read_text().rstrip().endswith("}")):
                assert browser.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            url = f"ws://127.0.0.1:{json.loads(file.read_text())['ws_port']}/session"
            options = {"suppress_origin": True, "http_no_proxy": ["127.0.0.1"]}
            with closing(websocket.create_connection(url, 120, **options)) as socket:
                yield Firefox(socket)
        finally:
            browser.terminate()
