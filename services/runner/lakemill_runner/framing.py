"""Between a runner and its session process, each message follows its length."""

import struct

from google.protobuf.message import Message

LENGTH = struct.Struct("!I")


def framed(message: Message) -> bytes:
    body = message.SerializeToString()
    return LENGTH.pack(len(body)) + body
