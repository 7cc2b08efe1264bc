"""Runs a coding agent against a scripted model: python scripted_model.py STEPS AGENT...

It needs a network namespace of its own. STEPS is a JSON list, of which each request uses up one object:

    tool, input   the call that the model asks for; without them, as after the last step, it ends its turn
    user          a shell command that the user runs while the model thinks
    record        a file that gets the request and its headers
    interrupt     a FIFO; once the tool has written to it, the user presses Ctrl-C
    quit_after    for an agent with the flag `--prompt-interactive`, which gets a terminal and Esc instead:
                  a shell command for which the user then waits
"""

import fcntl
import json
import os
import pty
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from servers import serving

PORT = 8642
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def gemini(tool, input):
    part = {"functionCall": {"name": tool, "args": input}} if tool else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def codex(tool, input):
    namespace, _, name = tool.rpartition(".")
    call = {"call_id": uuid.uuid4().hex, "name": name, **({"namespace": namespace} if namespace else {})}
    if not tool:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    elif isinstance(input, str):
        item = {"type": "custom_tool_call", "input": input, **call}
    else:
        item = {"type": "function_call", "arguments": json.dumps(input), **call}
    return [
        {"type": "response.created", "response": {"id": "r1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r1"}},
    ]


def copilot(tool, input):
    function = {"name": tool, "arguments": json.dumps(input)}
    call = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}
    delta, reason = ({"tool_calls": [call]}, "tool_calls") if tool else ({"content": "Done."}, "stop")
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}
    return [{"id": "r1", "object": "chat.completion.chunk", "choices": [choice]}]


def interrupt(step):
    Path(step["interrupt"]).read_bytes()
    if terminal is None:
        os.killpg(agent.pid, signal.SIGINT)
    else:
        os.write(terminal, b"\x1b")
        subprocess.run(step["quit_after"], shell=True)
        agent.terminate()


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "refresh_token" in request:
            self.renew(request["refresh_token"])
            return
        answer = gemini if "contents" in request else copilot if "messages" in request else codex
        # A request without tools is a side job, such as finding a title.
        step = next(steps, {}) if "tools" in request else {}
        if "record" in step:
            Path(step["record"]).write_text(json.dumps({"request": request, "headers": dict(self.headers)}))
        if "user" in step:
            subprocess.run(step["user"], shell=True, check=True)
        if "interrupt" in step:
            threading.Thread(target=interrupt, args=[step], daemon=True).start()
        events = answer(step.get("tool", ""), step.get("input"))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    def renew(self, token):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": "renewed", "refresh_token": f"{token}+"}).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    steps = iter(json.loads(sys.argv[1]))
    # A shell ignores SIGINT for its background jobs, and the agent would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with serving(Model, port=PORT):
        terminal, streams = None, {"stdin": subprocess.DEVNULL}
        if "--prompt-interactive" in sys.argv:
            terminal, its_end = pty.openpty()
            termios.tcsetwinsize(terminal, (40, 120))
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
        agent = subprocess.Popen(sys.argv[2:], start_new_session=True, **streams)
        if terminal is not None:
            os.close(its_end)
            with suppress(OSError):
                while piece := os.read(terminal, 1 << 16):
                    sys.stdout.buffer.write(piece)
        sys.exit(agent.wait())
