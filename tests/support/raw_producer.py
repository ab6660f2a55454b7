"""Sends a record that the Python client refuses to: its header names may be any bytes."""

import socket
import struct
import time


def send_raw(bootstrap, topic, key, value, headers):
    """One Produce request, version 3, for partition 0 on a cluster of one broker."""
    listed = b"".join(_sized(name) + _sized(content) for name, content in headers)
    record = _sized(bytes(3) + _sized(key) + _sized(value) + _varint(len(headers)) + listed)
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + record
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked
    name = struct.pack(">h", len(topic)) + topic.encode()
    request = struct.pack(">hhihhhii", 0, 3, 1, -1, -1, -1, 10_000, 1) + name
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = bootstrap.rsplit(":", 1)
    with socket.create_connection((host, int(port)), timeout=20) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        answer = connection.makefile("rb").read(12 + len(name) + 10)
    assert answer[-2:] == b"\0\0", f"the broker answered with the error {answer[-2:].hex()}"


def _varint(number):
    number <<= 1
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80, number >> 7])


def _sized(data):
    return _varint(len(data)) + data


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
