"""TDS 7.4 packets and tokens, after Microsoft's [MS-TDS]."""

import struct
from decimal import Decimal

from tests.tds import datatypes
from tests.tds.datatypes import Type
from tests.tds.errors import Cut, Unsupported

BATCH, RPC, ATTENTION, BULK, LOGIN, PRELOGIN = 1, 3, 6, 7, 16, 18
DONE, DONE_PROC, DONE_IN_PROC = 0xFD, 0xFE, 0xFF
MORE, FAILED, COUNTED, ATTENDED = 1, 2, 0x10, 0x20
PACKET_BYTES = 4096
VECTORS = 0x0E
COLLATION = bytes.fromhex("0904D00034")
_DAY = 864_000_000_000
_DAYS_TO_1900 = 693_595
_INTEGERS = {1: "tinyint", 2: "smallint", 4: "int", 8: "bigint"}
# A result may have such a column only if it has no rows.
_ONLY_DESCRIBED = {"sql_variant": struct.pack("<BI", 0x62, 8009), "datetimeoffset": b"\x2b\7"}


def receive(stream):
    """One request: its type and its bytes."""
    parts = []
    while len(header := stream.read(8)) == 8:
        parts.append(stream.read(int.from_bytes(header[2:4], "big") - 8))
        if header[1] & 1:
            return header[0], b"".join(parts)
    raise Cut


def packets(data, spid, complete=True):
    room = PACKET_BYTES - 8
    parts = [data[start : start + room] for start in range(0, len(data), room)]
    return b"".join(
        struct.pack(">BBHHBB", 4, complete and n == len(parts), len(part) + 8, spid, n % 256, 0)
        + part
        for n, part in enumerate(parts, 1)
    )


def _utf16(text):
    return text.encode("utf-16-le", "surrogatepass")


def _short(text):
    return bytes([len(_utf16(text)) // 2]) + _utf16(text)


def _sized(token, body):
    return struct.pack("<BH", token, len(body)) + body


def prelogin():
    """Says that there is no encryption and no MARS."""
    options = {0: bytes([16, 0, 16, 0, 0, 0]), 1: b"\2", 2: b"\0", 3: b"", 4: b"\0"}
    offset, index = len(options) * 5 + 1, b""
    for key, value in options.items():
        index += struct.pack(">BHH", key, offset, len(value))
        offset += len(value)
    return index + b"\xff" + b"".join(options.values())


def credentials(data):
    """The user, password and database of a login request."""

    def field(at):
        offset, length = struct.unpack_from("<HH", data, at)
        return data[offset : offset + 2 * length]

    password = bytes(((b ^ 0xA5) << 4 | (b ^ 0xA5) >> 4) & 0xFF for b in field(44))
    return [part.decode("utf-16-le") for part in (field(40), password, field(68))]


def features(data):
    """The extensions of the protocol that a login request asks for."""
    found = set()
    if data[27] & 0x10:
        [at] = struct.unpack_from("<I", data, struct.unpack_from("<H", data, 56)[0])
        while data[at] != 0xFF:
            found.add(data[at])
            at += 5 + struct.unpack_from("<I", data, at + 1)[0]
    return found


def welcome(database, has_vectors):
    agreed = struct.pack("<BBIBB", 0xAE, VECTORS, 1, 1, 0xFF) if has_vectors else b""
    return (
        _sized(0xE3, b"\1" + _short(database) + _short("master"))
        + _sized(0xE3, b"\7\5" + COLLATION + b"\0")
        + _sized(0xAD, b"\1\x74\0\0\4" + _short("Microsoft SQL Server") + bytes([16, 0, 16, 0]))
        + _sized(0xE3, b"\4" + _short(str(PACKET_BYTES)) * 2)
        + agreed
        + done(DONE)
    )


def done(token, status=0, count=0, command=0xC1):
    return struct.pack("<BHHQ", token, status, command, count)


def error(number, message):
    text = _utf16(message)
    head = struct.pack("<IBBH", number, 1, 14 if number == 18456 else 16, len(text) // 2)
    return _sized(0xAA, head + text + _short("simulator") + _short("") + struct.pack("<I", 1))


def returned(handle=None):
    """The end of a procedure call, with the handle of a statement that it prepared."""
    status = b"\x79\0\0\0\0"
    if handle is None:
        return status
    return status + b"\xac\0\0" + _short("") + struct.pack("<BIHBBBi", 1, 0, 0, 0x26, 4, 4, handle)


def result(columns, rows, has_vectors=False):
    """`columns` are pairs of a name and a type. Returns the metadata's token, then each row's."""
    codecs = [_codec(type, has_vectors) for _, type in columns]
    described = b"".join(
        struct.pack("<IH", 0, 9) + info + _short(name)
        for (name, _), (info, _) in zip(columns, codecs, strict=True)
    )
    return [struct.pack("<BH", 0x81, len(columns)) + described] + [
        b"\xd1" + b"".join([pack(value) for (_, pack), value in zip(codecs, row, strict=True)])
        for row in rows
    ]


def _codec(type, has_vectors):
    """A column's type information, and a function that packs one of its values."""
    name = type.name
    if name == "vector" and has_vectors and not type.scale:
        layout = struct.Struct(f"<BBH4x{type.size}f")
        return _variable(0xF5, layout.size, b"\0", lambda v: layout.pack(0xA9, 1, type.size, *v))
    if name == "vector":
        return _variable(0xA7, None, COLLATION, _printed_vector)
    if name in (*datatypes.STRINGS, "xml", "json", "null"):
        if name in datatypes.NARROW:
            return _variable(0xA7, type.size, COLLATION, lambda text: text.encode("cp1252"))
        size = type.size and type.size * 2
        return _variable(0xE7, size, COLLATION, lambda text: _utf16(datatypes.shown(text)))
    if name in ("binary", "varbinary", "image", "timestamp"):
        return _variable(0xA5, type.size, b"", bytes)
    if name in _ONLY_DESCRIBED:
        return _ONLY_DESCRIBED[name], lambda _: _fixed(type)
    info, encode = _fixed(type)

    def pack(value):
        return b"\0" if value is None else bytes([len(data := encode(value))]) + data

    return bytes(info), pack


def _printed_vector(elements):
    singles = struct.unpack(f"{len(elements)}f", struct.pack(f"{len(elements)}f", *elements))
    parts = (f"{element:.7e}" for element in singles)
    return f"[{','.join(f'{part[:-2]}0{part[-2:]}' for part in parts)}]".encode()


def _variable(token, size, collation, encode):
    def short(value):
        return b"\xff\xff" if value is None else struct.pack("<H", len(d := encode(value))) + d

    def chunked(value):
        if value is None:
            return b"\xff" * 8
        data = encode(value)
        chunk = struct.pack("<I", len(data)) + data if data else b""
        return struct.pack("<Q", len(data)) + chunk + bytes(4)

    return struct.pack("<BH", token, size or 0xFFFF) + collation, short if size else chunked


def _fixed(type):
    name = type.name
    if name in datatypes.INTEGERS:
        size = datatypes.INTEGERS[name]
        info = [0x68 if name == "bit" else 0x26, size]
        return info, lambda n: int(n).to_bytes(size, "little", signed=size > 1)
    if name in ("real", "float"):
        layout = struct.Struct("<f" if name == "real" else "<d")
        return [0x6D, layout.size], layout.pack
    if name == "money":
        return [0x6E, 8], lambda n: struct.pack("<iI", *divmod(_unscaled(n, 4), 2**32))
    if name == "smallmoney":
        return [0x6E, 4], lambda n: struct.pack("<i", _unscaled(n, 4))
    if name in datatypes.EXACT:
        return [
            0x6A,
            17,
            *type.digits,
        ], lambda n: bytes([n >= 0]) + abs(_unscaled(n, type.scale)).to_bytes(16, "little")
    if name == "uniqueidentifier":
        return [0x24, 16], lambda uuid: uuid.bytes_le
    if name in ("datetime", "smalldatetime"):
        return [0x6F, 8], lambda t: struct.pack(
            "<iI", int(t) // _DAY - _DAYS_TO_1900, round(int(t) % _DAY * 3 / 100_000)
        )
    if name in ("date", "time", "datetime2"):
        info = {"date": [0x28], "time": [0x29, type.scale], "datetime2": [0x2A, type.scale]}[name]
        return info, lambda ticks: _moment(type, int(ticks))
    # No driver but one, and that lossily, reads the others as they are.
    raise Unsupported(f"a result column of type {name}")


def _unscaled(number, scale):
    numerator, denominator = Decimal(number).as_integer_ratio()
    return numerator * 10**scale // denominator


def _moment(type, ticks):
    day = (ticks // _DAY).to_bytes(3, "little")
    if type.name == "date":
        return day
    size = 3 if type.scale < 3 else 4 if type.scale < 5 else 5
    clock = (ticks % _DAY // 10 ** (7 - type.scale)).to_bytes(size, "little")
    return clock if type.name == "time" else clock + day


class Request:
    """Reads a batch, a procedure call or bulk rows."""

    def __init__(self, data, has_headers=True):
        self._data, self._at = data, int.from_bytes(data[:4], "little") if has_headers else 0

    def _take(self, size):
        self._at += size
        return self._data[self._at - size : self._at]

    def _number(self, size):
        return int.from_bytes(self._take(size), "little")

    def text(self):
        return self._data[self._at :].decode("utf-16-le", "surrogatepass")

    def call(self):
        """The procedure's number or name, and each argument's value and type."""
        length = self._number(2)
        name = self._number(2) if length == 0xFFFF else self._take(2 * length).decode("utf-16-le")
        self._take(2)
        arguments = []
        while self._at < len(self._data):
            self._take(2 * self._number(1) + 1)
            type, read = self._type()
            arguments.append((read(), type))
        return name, arguments

    def bulk_rows(self):
        readers = []
        self._take(1)
        for _ in range(self._number(2)):
            self._take(6)
            readers.append(self._type())
            self._take(2 * self._number(1))
        while self._take(1) == b"\xd1":
            yield [(read(), type) for type, read in readers]

    def _type(self):
        token = self._number(1)
        if token in (0x26, 0x68):
            size = self._number(1)
            return Type(_INTEGERS[size]), lambda: self._integer(signed=size > 1)
        if token not in (0xE7, 0xEF, 0x63, 0xA7, 0xAF, 0x23):
            raise Unsupported(f"a parameter of TDS type {token:#x}")
        wide, legacy = token in (0xE7, 0xEF, 0x63), token in (0x63, 0x23)
        prefix = 4 if legacy else 2
        chunked = self._number(prefix) == 0xFFFF and not legacy
        self._take(len(COLLATION))

        def read():
            data = self._chunks() if chunked else self._prefixed(prefix)
            codec = ("utf-16-le", "surrogatepass") if wide else ("cp1252",)
            return None if data is None else data.decode(*codec)

        return Type("nvarchar" if wide else "varchar"), read

    def _integer(self, signed):
        data = self._take(self._number(1))
        return int.from_bytes(data, "little", signed=signed) if data else None

    def _prefixed(self, prefix):
        length = self._number(prefix)
        return None if length == 256**prefix - 1 else self._take(length)

    def _chunks(self):
        if self._number(8) == 2**64 - 1:
            return None
        return b"".join(iter(lambda: self._take(self._number(4)), b""))
