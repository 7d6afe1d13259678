"""The sandbox's side of an AgentCore session. The executor installs it in a private folder, and runs it once a request.

  helper.py open KEY               agrees on keys with the executor, whose X25519 public key this is
  helper.py serve ID PARTS TAIL    unseals a request from the files ID.0, ID.1... and TAIL, and carries it out

AWS carries only text, so each line of an answer is a word, and then a number or base64.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import hmac
import json
import os
import select
import signal
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
HOME = f"{FOLDER}/home"
# A link to the workspace.
WORKSPACE = f"{FOLDER}/workspace"
# What comes before an X25519 public key in DER.
KEY_PREFIX = bytes.fromhex("302a300506032b656e032100")
CHUNK = 48 << 10
# A pipe holds at most a mebibyte, and a process that left the group may write for ever.
LAST_READS = (1 << 20) // CHUNK + 1
POLL_SECONDS = 0.05
# AWS may close our output when the executor is gone, which only a write shows.
PULSE_SECONDS = 1


class Refused(Exception):
    """The request was at fault, and the sandbox is unharmed."""


def say(word: str, value: int | bytes = b"") -> None:
    text = str(value) if isinstance(value, int) else base64.b64encode(value).decode()
    sys.stdout.write(f"{word} {text}\n")
    sys.stdout.flush()


def say_all(word: str, data: bytes | bytearray) -> None:
    for start in range(0, len(data), CHUNK):
        say(word, bytes(data[start : start + CHUNK]))


def openssl(*arguments: str, data: bytes = b"") -> bytes:
    done = subprocess.run(["openssl", *arguments], input=data, stdout=subprocess.PIPE, cwd=FOLDER)
    if done.returncode != 0:
        # Not check=True, whose message would hold the key.
        sys.exit(f"openssl {arguments[0]} failed")
    return done.stdout


def open_session(their_key: str) -> None:
    theirs = base64.b64decode(their_key)
    with open(f"{FOLDER}/peer", "wb") as peer:
        peer.write(KEY_PREFIX + theirs)
    private = openssl("genpkey", "-algorithm", "X25519")
    ours = openssl("pkey", "-pubout", "-outform", "DER", data=private)[len(KEY_PREFIX) :]
    secret = openssl("pkeyutl", "-derive", "-inkey", "/dev/stdin", "-peerkey", "peer", "-peerform", "DER", data=private)
    with open(f"{FOLDER}/keys", "wb") as keys:
        keys.write(hashlib.sha512(secret + theirs + ours).digest())

    os.mkdir(HOME)
    with contextlib.suppress(OSError):
        os.mkdir("/workspace")
    if os.access("/workspace", os.W_OK):
        os.symlink("/workspace", WORKSPACE)
    else:
        os.mkdir(WORKSPACE)
    say("out", ours)
    say("exit", 0)


def unseal(name: str, parts: int, tail: str) -> bytes:
    texts = []
    for index in range(parts):
        path = f"{FOLDER}/{name}.{index}"
        with open(path) as part:
            texts.append(part.read())
        os.unlink(path)
    sealed = base64.b64decode("".join(texts) + tail, validate=True)
    with open(f"{FOLDER}/keys", "rb") as keys:
        cipher_key, mac_key = keys.read(32), keys.read(32)
    body, mac = sealed[:-32], sealed[-32:]
    if not hmac.compare_digest(mac, hmac.digest(mac_key, body, "sha256")):
        sys.exit("a request was changed on its way")
    return openssl("enc", "-d", "-aes-256-ctr", "-K", cipher_key.hex(), "-iv", body[:16].hex(), data=body[16:])


def environment(request: Any) -> dict[bytes, bytes]:
    path = os.environ.get("PATH", os.defpath)
    variables = {"PATH": path, "HOME": HOME, "LANG": "C.UTF-8", "KUBECONFIG": "/dev/null", **request["env"]}
    return {name.encode(): value.encode() for name, value in variables.items()}


def start(request: Any, arguments: list[bytes], **streams: Any) -> subprocess.Popen[bytes]:
    try:
        options = {"env": environment(request), "cwd": WORKSPACE, "start_new_session": True, **streams}
        return subprocess.Popen([b"bash", *arguments], executable="/bin/bash", **options)
    except OSError as error:
        raise Refused(f"cannot start bash in the workspace: {error.strerror}") from error


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def exit_code(process: subprocess.Popen[bytes]) -> int:
    code = process.wait()
    return code if code >= 0 else 128 - code


class Relay:
    """Sends the start of a stream as it comes and its end at the end, since AWS limits the size of an answer."""

    def __init__(self, word: str, keep: int) -> None:
        self.word, self.keep, self.sent, self.omitted, self.tail = word, keep, 0, 0, bytearray()

    def push(self, data: bytes) -> None:
        if self.sent < self.keep:
            self.sent += len(data)
            say(self.word, data)
        else:
            self.tail += data
            excess = max(0, len(self.tail) - self.keep)
            self.omitted += excess
            del self.tail[:excess]

    def finish(self) -> None:
        if self.omitted:
            say(f"{self.word}-omitted", self.omitted)
        say_all(self.word, self.tail)


def run(name: str, request: Any) -> None:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = start(request, [b"-c", b"--", request["script"].encode()], **pipes)
    assert process.stdout and process.stderr
    relays = {process.stdout.fileno(): Relay("out", request["keep"])}
    relays[process.stderr.fileno()] = Relay("err", request["keep"])
    unfinished = list(relays)

    def relay(wait: float) -> bool:
        ready = select.select(unfinished, [], [], wait)[0]
        for pipe in ready:
            if data := os.read(pipe, CHUNK):
                relays[pipe].push(data)
            else:
                unfinished.remove(pipe)
        return bool(ready)

    pulse = time.monotonic()
    deadline, timed_out = pulse + request["seconds"], False
    try:
        while process.poll() is None and not os.path.exists(f"{FOLDER}/{name}.kill"):
            if timed_out := time.monotonic() >= deadline:
                break
            if time.monotonic() >= pulse + PULSE_SECONDS:
                pulse = time.monotonic()
                say("alive")
            if unfinished:
                relay(POLL_SECONDS)
            else:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
    finally:
        kill_group(process)
    for _ in range(LAST_READS):
        if not relay(0):
            break
    for stream in relays.values():
        stream.finish()
    if timed_out:
        say("timeout")
    else:
        say("exit", exit_code(process))


def shell(name: str, request: Any) -> None:
    """Takes over the terminal that AWS gives. The executor shows what follows the line that holds only the name."""
    if request["terminal"]:
        subprocess.run(["stty", "sane"], check=True)
        os.chdir(WORKSPACE)
        print(f"\n{name}", flush=True)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execve("/bin/bash", ["bash", "-i"], environment(request))

    # The terminal stays raw, so it has no end of input. Each line is base64, and an empty one is the end.
    def feed(script: IO[bytes]) -> None:
        with contextlib.suppress(OSError), script, open(0, "rb", closefd=False) as keys:
            while data := base64.b64decode(keys.readline()):
                script.write(data)
                script.flush()

    process = start(request, [b"-s"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert process.stdout
    pipe = process.stdout.fileno()

    def show(wait: float) -> bool:
        """Whether more may come: the pipe is open, and there was output or we are still waiting for some."""
        if not select.select([pipe], [], [], wait)[0]:
            return wait > 0
        data = os.read(pipe, CHUNK)
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
        return bool(data)

    # The terminal's hang-up does not reach another session.
    signal.signal(signal.SIGHUP, lambda *_: kill_group(process))
    try:
        print(f"\n{name}", flush=True)
        threading.Thread(target=feed, args=[process.stdin], daemon=True).start()
        while process.poll() is None and show(POLL_SECONDS):
            pass
        process.wait()
    finally:
        kill_group(process)
    for _ in range(LAST_READS):
        if not show(0):
            break
    os._exit(exit_code(process))


@contextlib.contextmanager
def folder_of(request: Any, create: bool) -> Iterator[int]:
    """Walks down from the workspace through no link."""
    try:
        folder = os.open(WORKSPACE, os.O_DIRECTORY)
        for name in request["folders"]:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name.encode(), dir_fd=folder)
            above, folder = folder, os.open(name.encode(), os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(above)
        yield folder
    except OSError as error:
        raise Refused(error.strerror) from error


def require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise Refused("it is not a regular file")


def upload(name: str, request: Any, data: bytes) -> None:
    target, temporary = request["name"].encode(), f".{name}"
    with folder_of(request, create=True) as folder:
        with contextlib.suppress(FileNotFoundError):
            require_regular(os.lstat(target, dir_fd=folder))
        try:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(data)
                os.fchmod(file.fileno(), 0o755 if request["executable"] else 0o644)
            os.rename(temporary, target, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)
    say("exit", 0)


def download(request: Any) -> None:
    with folder_of(request, create=False) as folder:
        descriptor = os.open(request["name"].encode(), os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        require_regular(os.fstat(descriptor))
        with open(descriptor, "rb") as file:
            data = file.read(request["most"] + 1)
    if len(data) > request["most"]:
        raise Refused(f"it is over the limit of {request['most']} bytes")
    say_all("out", data)
    say("exit", 0)


def serve(name: str, parts: str, tail: str) -> None:
    header, _, data = unseal(name, int(parts), tail).partition(b"\n")
    request = json.loads(header)
    try:
        if request["do"] == "run":
            run(name, request)
        elif request["do"] == "shell":
            shell(name, request)
        elif request["do"] == "upload":
            upload(name, request, data)
        else:
            download(request)
    except Refused as refusal:
        say("refused", str(refusal).encode())


if __name__ == "__main__":
    if sys.argv[1] == "open":
        open_session(sys.argv[2])
    else:
        serve(*sys.argv[2:])
