"""A real JupyterLab server, and a notebook in it as seen through Playwright."""

import ast
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from ports import free_port

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"scrollPastEnd": False},
}

_EVALUATE = """async (expression) => {
  const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
  const request = { code: '', silent: true, user_expressions: { value: expression } };
  return (await kernel.requestExecute(request).done).content.user_expressions.value;
}"""


def launch_chromium(playwright):
    """The system's Chromium if there is one, otherwise the one that Playwright installed."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return playwright.chromium.launch(executable_path=found)


class Lab:
    def __init__(self, root: Path, port: int, token: str, base: str = "", app: str = "lab"):
        self.root, self.token, self.url = root, token, f"http://127.0.0.1:{port}{base}"
        self.port, self.app = port, app

    def request(self, path, method="GET", body=None, token=None):
        headers = {"Authorization": f"token {token or self.token}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.loads(response.read() or "null")

    def open(self, page, path=""):
        """In a workspace of its own, so that no earlier test's tabs come back."""
        workspace = f"{self.url}/lab/workspaces/{secrets.token_hex(4)}"
        place = f"{workspace}{path and '/tree/'}" if self.app == "lab" else f"{self.url}/notebooks/"
        page.goto(f"{place}{path}?token={self.token}")
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")

    def notebook(self, page, name, *cells):
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), self.root / name)
        self.open(page, name)
        return Notebook(page, self.root / name)

    def end_kernels(self):
        for session in self.request("/api/sessions"):
            self.request(f"/api/sessions/{session['id']}", "DELETE")


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        self.await_kernel()

    def await_kernel(self, status="idle"):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            f" === '{status}'"
        )

    def command(self, name, **args):
        self.page.evaluate(
            "([name, args]) => void jupyterapp.commands.execute(name, args)", [name, args]
        )

    def run(self, cell):
        """Start the cell at this position, without waiting for it."""
        self.page.evaluate(
            "n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", cell
        )
        self.command("notebook:run-cell")

    def value(self, expression):
        """The JSON value of a Python expression, once the kernel is free."""
        reply = self.page.evaluate(
            _EVALUATE, f"__import__('json').dumps({expression}, default=int)"
        )
        assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"
        return json.loads(ast.literal_eval(reply["data"]["text/plain"]))

    def wait_until(self, expression, seconds=60):
        deadline = time.monotonic() + seconds
        while not self.value(f"bool({expression})"):
            assert time.monotonic() < deadline, f"{expression} is still false"
            time.sleep(0.2)

    def restart(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.await_kernel()

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.path, as_version=4)


@contextmanager
def running_lab(folder: Path, base="", app="lab", python=(sys.executable,)):
    """`base` is the server's base URL, and `app` is "lab" or "notebook"."""
    root, home = folder / "root", folder / "jupyter"
    root.mkdir(parents=True, exist_ok=True)
    for plugin, settings in _SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    lab = Lab(root, free_port(), secrets.token_hex(16), base, app)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "JUPYTER_TOKEN": lab.token,
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "JUPYTER_PATH": str(Path(sys.prefix, "share", "jupyter")),
        "JUPYTER_CONFIG_PATH": str(Path(sys.prefix, "etc", "jupyter")),
        "IPYTHONDIR": str(home / "ipython"),
    }
    command = [
        *python, "-m", *(["ansor_explorer", "lab"] if app == "lab" else [app]),
        f"--ServerApp.base_url={base}/",
        "--no-browser", "--allow-root", "--ip=127.0.0.1",
        f"--port={lab.port}", "--port-retries=0", "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=root, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 90
        while True:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            with suppress(OSError):
                lab.request("/api/status")
                break
            time.sleep(0.2)
        yield lab
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()
