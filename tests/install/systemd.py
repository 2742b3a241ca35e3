"""The Python of systemd.bats."""

import os
import socket


def listen(address):
    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(address.replace("@", "\0", 1))
    with open("heard", "w", buffering=1) as heard:
        while True:
            message = manager.recv(4096).decode().split("\n")
            if "READY=1" in message and os.path.exists(os.environ["DEV"] + "/ctl"):
                message.append("works")
            print(*message, sep="|", file=heard)
