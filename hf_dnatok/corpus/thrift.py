"""Thrift's compact protocol, as far as Parquet's footers and page headers use it.

In Python, a struct is `{field number: (kind, content)}`, and a list is `(kind of its items, [content, ...])`.
"""

from typing import IO, Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
_WIDTHS = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}

Struct = dict[int, tuple[int, Any]]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _read_varint(stream: IO[bytes]) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte & 127 | _read_varint(stream) << 7


def read(kind: int, stream: IO[bytes]) -> Any:
    """Read the next value, which is of this `kind`, and return its content."""
    if kind in (I16, I32, I64):
        number = _read_varint(stream)
        return number >> 1 ^ -(number & 1)
    if kind == LIST:
        size, item = divmod(stream.read(1)[0], 16)
        return item, [read(item, stream) for _ in range(size if size < 15 else _read_varint(stream))]
    if kind != STRUCT:
        return stream.read(_read_varint(stream) if kind == BINARY else _WIDTHS[kind])
    fields, number = {}, 0
    while head := stream.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else read(I16, stream)
        fields[number] = kind, None if kind <= FALSE else read(kind, stream)
    return fields


def encode(kind: int, content: Any) -> bytes:
    """Return the bytes from which `read` gives `content`."""
    if kind in (I16, I32, I64):
        return varint(content << 1 ^ content >> 63)
    if kind == LIST:
        item, items = content
        head = bytes([min(len(items), 15) << 4 | item]) + varint(len(items)) * (len(items) >= 15)
        return b"".join([head, *(encode(item, one) for one in items)])
    if kind != STRUCT:
        return varint(len(content)) * (kind == BINARY) + content
    parts, last = [], 0
    for number, (kind, value) in sorted(content.items()):
        step, last = number - last, number
        parts.append(bytes([step << 4 | kind]) if step < 16 else bytes([kind]) + encode(I16, number))
        parts.append(b"" if kind <= FALSE else encode(kind, value))
    return b"".join([*parts, b"\0"])
