"""Properties, field tables, bodies and framing."""

import random
import struct
import time

import pika
from pika import spec

from harness import expect_channel_error
from wire import (
    BODY,
    encode_frame,
    encode_header_frame,
    encode_headers_property,
    encode_method_frame,
    encode_publish_frames,
    encode_table,
    prefix_length,
)


def test_every_property_arrives_as_published(mq):
    queue = mq.declare_queue()
    properties = {
        "content_type": "text/plain",
        "content_encoding": "identity",
        "headers": {"k": "v"},
        "delivery_mode": 2,
        "priority": 7,
        "correlation_id": "correlation",
        "reply_to": "replies",
        "expiration": "600000",
        "message_id": "id",
        "timestamp": 1_700_000_000,
        "type": "kind",
        "user_id": mq.params.credentials.username,
        "app_id": "app",
        "cluster_id": "cluster",
    }
    mq.publish_to_queue(queue, "m", **properties)
    assert vars(mq.get_message(queue).properties) == vars(pika.BasicProperties(**properties))


def test_every_field_table_type_arrives_byte_for_byte(mq):
    queue, wire = mq.declare_queue(), mq.open_wire()
    properties = encode_headers_property(
        {
            "a-bool": b"t\x01",
            "b-i8": b"b" + struct.pack(">b", -128),
            "c-u8": b"B" + struct.pack(">B", 255),
            "d-i16": b"s" + struct.pack(">h", -32768),  # in the specification, a short string
            "e-u16": b"u" + struct.pack(">H", 65535),
            "f-i32": b"I" + struct.pack(">i", -(2**31)),
            "g-u32": b"i" + struct.pack(">I", 2**32 - 1),
            "h-i64": b"l" + struct.pack(">q", -(2**63)),
            "i-f32": b"f" + struct.pack(">f", 1.5),
            "j-f64": b"d" + struct.pack(">d", -0.1),
            "k-decimal": b"D" + struct.pack(">BI", 2, 12345),
            "l-string": b"S" + prefix_length("blåbär".encode()),
            "m-bytes": b"x" + prefix_length(b"\x00\xff\xce"),
            "n-array": b"A" + prefix_length(b"t\x00" + b"S" + prefix_length(b"two") + b"V"),
            "o-time": b"T" + struct.pack(">Q", 1_700_000_000),
            "p-table": b"F" + encode_table({"inner": b"F" + encode_table({})}),
            "q-void": b"V",
        }
    )
    wire.publish(1, queue, b"m", properties=properties)
    mq.wait_for_ready_count(queue, 1)
    assert wire.get_content(1, queue).properties == properties


def test_empty_body_has_no_body_frame(mq):
    queue, wire = mq.declare_queue(), mq.open_wire()
    wire.publish(1, queue, b"")
    mq.wait_for_ready_count(queue, 1)
    assert wire.get_content(1, queue) == (b"\x00\x00", [])
    wire.round_trip(1)


def test_large_body_is_split_at_the_receivers_frame_max(mq):
    queue, body = mq.declare_queue(), random.Random(1).randbytes(1_000_003)
    mq.publish_to_queue(queue, body, delivery_mode=2)
    chunks = mq.open_wire(frame_max=8192).get_content(1, queue).chunks
    assert max(map(len, chunks)) <= 8192 - 8  # frame_max includes the frame's own 8 bytes
    assert b"".join(chunks) == body


def test_frames_split_across_tcp_segments_are_reassembled(mq):
    queue, wire = mq.declare_queue(), mq.open_wire()
    for byte in b"".join(encode_publish_frames(1, queue, b"drip\xcefeed")):
        wire.write(bytes([byte]))
        time.sleep(0.001)
    assert mq.get_message(queue).body == b"drip\xcefeed"


def test_content_frames_of_two_channels_may_interleave(mq):
    first, second, wire = mq.declare_queue(), mq.declare_queue(), mq.open_wire()
    wire.open_channel(2)
    wire.write(
        encode_method_frame(1, spec.Basic.Publish(routing_key=first)),
        encode_method_frame(2, spec.Basic.Publish(routing_key=second)),
        encode_header_frame(2, 4),
        encode_header_frame(1, 4),
        encode_frame(BODY, 1, b"aa"),
        encode_frame(BODY, 2, b"bb"),
        encode_frame(BODY, 2, b"BB"),
        encode_frame(BODY, 1, b"AA"),
    )
    assert (mq.get_message(first).body, mq.get_message(second).body) == (b"aaAA", b"bbBB")


def test_method_in_the_middle_of_content_closes_the_connection_with_505(mq):
    wire = mq.open_wire()
    publish, header, _ = encode_publish_frames(1, mq.declare_queue(), b"m")
    wire.write(publish, header, publish)
    assert wire.read_close_code() == 505


def test_wrong_frame_end_byte_closes_the_connection_with_501(mq):
    wire = mq.open_wire()
    wire.write(encode_method_frame(1, spec.Basic.Qos(prefetch_count=1))[:-1], b"\x00")
    assert wire.read_close_code() == 501


def test_user_id_of_another_user_closes_the_channel_with_406(mq):
    queue = mq.declare_queue()
    with expect_channel_error(406):
        mq.publish_to_queue(queue, "m", user_id="someone-else")
    assert mq.open_channel().basic_get(queue)[0] is None
