"""A real Jupyter kernel, driven as a browser would. `tests/python` uses it too."""

from __future__ import annotations

import ast
import json
import queue
from contextlib import suppress
from dataclasses import dataclass, field

from jobs import until

PATIENCE_SECONDS = 120


@dataclass
class Cell:
    code: str
    #: Each has its forms by MIME type. A redraw changes it in place, as in a browser.
    outputs: list = field(default_factory=list)
    error: str | None = None
    has_ended: bool = False

    @property
    def text(self):
        return "\n".join(it["text/plain"] for it in self.outputs)

    @property
    def html(self):
        return "\n".join(it.get("text/html", "") for it in self.outputs)


class Kernel:
    def __init__(self, python, folder, environment):
        """`python` is the command that starts the interpreter, as a list."""
        from jupyter_client import KernelManager
        from jupyter_client.kernelspec import KernelSpecManager

        spec = folder / "kernels/tested/kernel.json"
        spec.parent.mkdir(parents=True, exist_ok=True)
        command = [*map(str, python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec.write_text(json.dumps({"argv": command, "display_name": "tested", "language": "python"}))
        specs = KernelSpecManager(kernel_dirs=[str(folder / "kernels")])
        # Jupyter picks the ports some seconds before the kernel binds them. It dies if one is taken meanwhile.
        for tries_left in (2, 1, 0):
            self.manager = KernelManager(kernel_name="tested", kernel_spec_manager=specs)
            self.manager.start_kernel(cwd=folder, env={**environment, "IPYTHONDIR": str(folder / "ipython")})
            self.client = self.manager.client()
            self.client.start_channels()
            try:
                self.client.wait_for_ready(PATIENCE_SECONDS)
                break
            except RuntimeError:
                self.client.stop_channels()
                self.manager.shutdown_kernel(now=True)
                if not tries_left:
                    raise
        self.cells, self.displays = {}, {}
        self.pid = self.value("__import__('os').getpid()")

    def send(self, code):
        cell = self.cells[self.client.execute(code, stop_on_error=False)] = Cell(code)
        return cell

    def run(self, code, may_fail=False):
        cell = self.send(code)
        self.until(f"this cell has ended: {code}", lambda: cell.has_ended)
        assert may_fail or cell.error is None, f"{code}\n{cell.error}"
        return cell

    def value(self, expression):
        """Printed, so that it stays out of `_` and `Out`."""
        return ast.literal_eval(self.run(f"print(repr(({expression})), end='')").text)

    def until(self, what, found):
        """Takes in the kernel's messages meanwhile. It sends none, so a parked kernel stays so."""

        def listen_and_look():
            with suppress(queue.Empty):
                while True:
                    self.take(self.client.get_iopub_msg(timeout=0.01))
            assert self.manager.is_alive(), f"the kernel died while we waited until {what}"
            return found()

        return until(what, listen_and_look, PATIENCE_SECONDS, pause=0)

    def take(self, message):
        kind, content = message["msg_type"], message["content"]
        cell = self.cells.get(message["parent_header"].get("msg_id"), Cell(""))
        if kind == "update_display_data":
            self.displays[content["transient"]["display_id"]].update(content["data"])
        elif kind in ("display_data", "execute_result"):
            cell.outputs.append(content["data"])
            self.displays[content.get("transient", {}).get("display_id")] = content["data"]
        elif kind == "stream":
            cell.outputs.append({"text/plain": content["text"]})
        elif kind == "error":
            cell.error = f"{content['ename']}: {content['evalue']}"
        elif kind == "status":
            cell.has_ended = content["execution_state"] == "idle"

    def end(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
