"""People's programs that a rule may park: kernels of a real Jupyter server, and a model server."""

import json
import os
import secrets
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress
from pathlib import Path

from jobs import until

PATIENCE_SECONDS = 120


def fetch(url, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, body, PATIENCE_SECONDS) as answer:
        return answer.read().decode()


class JupyterServer:
    def __init__(self, folder):
        self.token, self.runtime = secrets.token_hex(16), folder / "runtime"
        places = {f"JUPYTER_{name}_DIR": str(folder / name.lower()) for name in ("RUNTIME", "CONFIG", "DATA")}
        flags = ["--ip=127.0.0.1", "--allow-root", "--no-browser", f"--IdentityProvider.token={self.token}"]
        flags += ["--ServerApp.websocket_ping_interval=1"]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "jupyter_server", *flags],
            cwd=folder,
            env={**os.environ, **places, "IPYTHONDIR": str(folder / "ipython")},
            stdin=subprocess.DEVNULL,
            stderr=(folder / "jupyter.log").open("w"),
        )
        self.address = until("Jupyter listens", self.find_address)

    def find_address(self):
        with suppress(OSError, ValueError, StopIteration):
            address = (
                f"127.0.0.1:{json.loads(next(self.runtime.glob('jpserver-*.json')).read_text())['port']}"
            )
            return fetch(f"http://{address}/api") and address

    def end(self):
        self.process.terminate()
        self.process.wait()


class Notebook:
    """A kernel with a browser tab that stays open, and an editor that sends a heartbeat every second."""

    def __init__(self, server, setup, answer):
        import jupyter_client
        import websocket

        self.answer, self.replies, self.heartbeats_missed = answer, {}, 0
        kernel = json.loads(fetch(f"http://{server.address}/api/kernels?token={server.token}", b"{}"))["id"]
        self.interrupt_url = f"http://{server.address}/api/kernels/{kernel}/interrupt?token={server.token}"
        channels = f"ws://{server.address}/api/kernels/{kernel}/channels?token={server.token}"
        self.tab = websocket.create_connection(channels, http_no_proxy=["*"])
        threading.Thread(target=self.listen, daemon=True).start()
        self.pid = int(self.run(setup, "__import__('os').getpid()"))

        self.editor = jupyter_client.BlockingKernelClient()
        self.editor.load_connection_file(server.runtime / f"kernel-{kernel}.json")
        self.editor.hb_channel.call_handlers = self.miss_heartbeat
        self.editor.hb_channel.time_to_dead = 3.0
        self.editor.hb_channel.start()
        self.editor.hb_channel.unpause()

    def miss_heartbeat(self, _):
        self.heartbeats_missed += 1

    def listen(self):
        with suppress(Exception):
            while True:
                message = json.loads(self.tab.recv())
                if message["msg_type"] == "execute_reply":
                    self.replies[message["parent_header"]["msg_id"]] = message["content"]

    def send(self, code, expression="0"):
        header = {"msg_id": secrets.token_hex(8), "msg_type": "execute_request", "version": "5.3"}
        content = {
            "code": code,
            "silent": False,
            "stop_on_error": False,
            "user_expressions": {"value": expression},
        }
        envelope = {"channel": "shell", "parent_header": {}, "metadata": {}}
        self.tab.send(json.dumps({"header": {**header, "session": "tab"}, "content": content, **envelope}))
        return header["msg_id"]

    def run(self, code, expression):
        sent = self.send(code, expression)
        reply = until("the cell has run", lambda: self.replies.get(sent), PATIENCE_SECONDS, pause=0.005)
        assert reply["status"] == "ok" and "data" in reply["user_expressions"]["value"], reply
        return reply["user_expressions"]["value"]["data"]["text/plain"]

    def interrupt(self):
        """Returns once the cell has ended."""
        replies = len(self.replies)
        fetch(self.interrupt_url, b"")
        until("the cell has ended", lambda: len(self.replies) > replies)

    def use(self):
        return self.run("", self.answer)

    def end(self):
        self.editor.hb_channel.stop()
        self.tab.close()


class ModelServer:
    def __init__(self, folder, setup, answer):
        port = folder / "port"
        variables = {"SERVER_SETUP": setup, "SERVER_ANSWER": answer, "SERVER_PORT_FILE": str(port)}
        script = Path(__file__).with_name("model_server.py")
        self.process = subprocess.Popen([sys.executable, script], env={**os.environ, **variables})
        until("the model server listens", lambda: port.exists() and port.read_text().endswith("\n"))
        self.pid, self.url = self.process.pid, f"http://127.0.0.1:{port.read_text().strip()}"

    def use(self):
        return fetch(self.url)

    def end(self):
        self.process.kill()
        self.process.wait()
