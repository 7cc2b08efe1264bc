"""Runs a coding agent against a scripted model: python scripted_model.py SHELL_COMMAND AGENT...

It needs a network namespace of its own. The model asks for that one command, and then ends the turn.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

from servers import serving

PORT = 8642
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def gemini(request, command):
    has_run = "functionResponse" in json.dumps(request["contents"])
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    content = {"role": "model", "parts": [{"text": "Done."} if has_run or "tools" not in request else call]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def codex(request, command):
    item = {
        "type": "function_call",
        "call_id": "c1",
        "name": "exec_command",
        "arguments": json.dumps({"cmd": command}),
    }
    if any(each.get("type") == "function_call_output" for each in request["input"]):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    return [
        {"type": "response.created", "response": {"id": "r1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r1"}},
    ]


def copilot(request, command):
    arguments = json.dumps({"command": command, "description": "Tidy"})
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "bash", "arguments": arguments}}
    has_run = any(each["role"] == "tool" for each in request["messages"])
    delta, reason = ({"content": "Done."}, "stop") if has_run else ({"tool_calls": [call]}, "tool_calls")
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}
    return [{"id": "r1", "object": "chat.completion.chunk", "choices": [choice]}]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = gemini if "contents" in request else copilot if "messages" in request else codex
        events = answer(request, sys.argv[1])
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", _UP))
    with serving(Model, port=PORT):
        sys.exit(subprocess.run(sys.argv[2:], env=os.environ, stdin=subprocess.DEVNULL).returncode)
