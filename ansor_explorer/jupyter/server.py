"""The Jupyter server extension, which answers the file viewer's questions without a kernel.

Every server loads this module at start-up, so the rest of the package is imported on first use.
"""

import asyncio
from pathlib import Path
from typing import Any

import msgspec
from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import ensure_async, to_os_path, url_path_join
from tornado import web

from .control import MESSAGE_TYPE


class _Request(msgspec.Struct):
    path: str  # as the file browser knows it
    view: str = ""
    args: dict[str, Any] = {}


class _Handler(APIHandler):
    auth_resource = "contents"

    async def serve(self) -> None:
        try:
            request = msgspec.json.decode(self.request.body, type=_Request)
        except msgspec.DecodeError as error:
            raise web.HTTPError(400, "%s", error) from None
        contents = self.contents_manager
        try:
            # The contents manager decides what may be seen: nothing hidden or outside its root.
            await ensure_async(contents.get(request.path, content=False))
        except web.HTTPError:
            reply = {"error": f"There is no file {request.path} in JupyterLab's folder."}
        else:
            root = Path(contents.root_dir).absolute()
            path = Path(to_os_path(request.path, str(root)))  # type: ignore[arg-type]
            reply = await asyncio.to_thread(self.answer, request, path, root)
        await self.finish(msgspec.json.encode(reply))

    def answer(self, request: _Request, path: Path, root: Path) -> dict[str, Any]:
        raise NotImplementedError


class _ViewHandler(_Handler):
    @web.authenticated
    @authorized("read")
    async def post(self) -> None:
        await self.serve()

    def answer(self, request: _Request, path: Path, root: Path) -> dict[str, Any]:
        from .files import ask

        return ask(path, root, request.view, request.args)


class _TourHandler(_Handler):
    @web.authenticated
    @authorized("write")
    async def post(self) -> None:
        await self.serve()

    def answer(self, request: _Request, path: Path, root: Path) -> dict[str, Any]:
        from ..views.registry import reply
        from .lab import place_tour

        return reply(lambda: place_tour(path).relative_to(root).as_posix())


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: ServerApp) -> None:
    base = url_path_join(server.web_app.settings["base_url"], "ansor-explorer")
    handlers = [(f"{base}/view", _ViewHandler), (f"{base}/tour", _TourHandler)]
    server.web_app.add_handlers(".*$", handlers)
    # Otherwise each of a widget's questions would leave a busy kernel marked as idle.
    getattr(server.kernel_manager, "untracked_message_types", []).append(MESSAGE_TYPE)
