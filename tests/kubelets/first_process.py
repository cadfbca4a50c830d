"""Process 1 of a sandbox. It is the cluster's DNS server, and ends the sandbox when its input closes.

Usage: first_process.py ADDRESS RECORDS, where RECORDS is a JSON file of addresses by name.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
from pathlib import Path

A_RECORD, NO_SUCH_NAME = 1, 3


def answer(query: bytes, records: dict[str, str]) -> bytes:
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode().lower())
        at += 1 + length
    address, (kind,) = records.get(".".join(labels)), struct.unpack_from("!H", query, at + 1)
    record = b""
    if address and kind == A_RECORD:
        record = struct.pack("!HHHIH", 0xC00C, A_RECORD, 1, 5, 4) + socket.inet_aton(address)
    flags = 0x8580 | (0 if address else NO_SUCH_NAME)
    return query[:2] + struct.pack("!5H", flags, 1, bool(record), 0, 0) + query[12 : at + 5] + record


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps the orphans that come to process 1
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind((sys.argv[1], 53))
        os.write(1, b"ready\n")
        while sys.stdin not in select.select([sys.stdin, server], [], [])[0]:
            query, asker = server.recvfrom(4096)
            server.sendto(answer(query, json.loads(Path(sys.argv[2]).read_text())), asker)


if __name__ == "__main__":
    main()
