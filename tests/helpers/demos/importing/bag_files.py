"""Observations as ROS messages, and those as bags."""

import struct
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from armkit.helpers.observation import read_camera
from armkit.helpers.rotations import matrix_pose

START, PERIOD = 1_700_000_000, 0.1
COLOUR, DEPTH = "/camera/color/image_raw", "/camera/aligned_depth_to_color/image_raw"


class Sent(NamedTuple):
    topic: str
    time: float
    kind: str
    fields: dict


def header(time, frame=""):
    seconds, nanoseconds = divmod(START * 10**9 + round(time * 1e9), 10**9)
    return {"seq": 0, "stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame}


def transform(time, parent, child, pose, topic="/tf"):
    pose = matrix_pose(pose[None])[0] if np.ndim(pose) == 2 else pose
    parts = {
        "translation": dict(zip("xyz", pose[:3], strict=True)),
        "rotation": dict(zip("xyzw", pose[3:], strict=True)),
    }
    stamped = {"header": header(time, parent), "child_frame_id": child, "transform": parts}
    return Sent(topic, time, "tf2_msgs/msg/TFMessage", {"transforms": [stamped]})


def joints(time, positions, topic="/joint_states"):
    fields = {
        "header": header(time),
        "name": list(positions),
        "position": np.array([*positions.values()], float),
    }
    return Sent(
        topic, time, "sensor_msgs/msg/JointState", fields | dict.fromkeys(("velocity", "effort"), np.empty(0))
    )


def camera_info(time, image_topic, frame, matrix, shape, distortion=(0,) * 5):
    arrays = {"d": distortion, "k": matrix, "r": np.eye(3), "p": np.c_[matrix, [0, 0, 0]]}
    fields = {
        name: np.ravel(values).astype(float) for key, values in arrays.items() for name in (key, key.upper())
    }
    fields |= {
        "header": header(time, frame),
        "height": shape[0],
        "width": shape[1],
        "binning_x": 0,
        "binning_y": 0,
    }
    fields |= {
        "distortion_model": "plumb_bob",
        "roi": dict.fromkeys(("x_offset", "y_offset", "height", "width", "do_rectify"), 0),
    }
    return Sent(f"{image_topic.rpartition('/')[0]}/camera_info", time, "sensor_msgs/msg/CameraInfo", fields)


def image(time, topic, frame, values, encoding):
    """From RGB, or from depth in metres. An encoding with a semicolon is compressed."""
    fields, kind = {"header": header(time, frame)}, encoding.partition(";")[0]
    if kind == "16UC1":
        values = np.rint(1000 * values).astype(">u2" if ";" not in encoding else "u2")
    elif kind == "32FC1":
        values = np.where(values > 0, values, np.nan).astype("<f4")
    elif kind == "bgr8" or ";" in encoding:
        values = values[..., ::-1]
    if ";" not in encoding:
        rows = np.pad(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8), ((0, 0), (0, 4)))
        fields |= {
            "height": values.shape[0],
            "width": values.shape[1],
            "step": rows.shape[1],
            "data": rows.ravel(),
        }
        return Sent(
            topic,
            time,
            "sensor_msgs/msg/Image",
            fields | {"encoding": encoding, "is_bigendian": int(kind == "16UC1")},
        )
    start, transport = b"", "compressed"
    if "Depth" in encoding:
        start, transport = struct.pack("<iff", 0, 10100, -1009), "compressedDepth"
        if kind == "32FC1":
            values = np.nan_to_num(np.rint(10100 / values - 1009)).astype("u2")
    data = start + cv2.imencode(".jpg" if "jpeg" in encoding else ".png", values)[1].tobytes()
    fields |= {"format": encoding, "data": np.frombuffer(data, np.uint8)}
    return Sent(f"{topic}/{transport}", time, "sensor_msgs/msg/CompressedImage", fields)


def camera_messages(frames, colour="rgb8", depth="16UC1", topics=(COLOUR, DEPTH), optical="optical"):
    for index, frame in enumerate(frames):
        rgb, metres, camera = read_camera(frame, "front")
        for topic, values, encoding in zip(topics, (rgb, metres), (colour, depth), strict=True):
            yield image(index * PERIOD, topic, optical, values, encoding)
            yield camera_info(index * PERIOD, topic, optical, camera.intrinsics, metres.shape)


def arm_messages(frames):
    for index, frame in enumerate(frames):
        yield transform(index * PERIOD, "base", "tool0", frame["gripper_pose"])
        width = 0.01 + 0.03 * frame["gripper_open"]
        yield joints(index * PERIOD, {"elbow": 0.1 * index, "finger_left": width, "finger_right": width})


def messages(frames, **camera):
    fixed = transform(0, "base", "optical", frames[0]["front_camera_extrinsics"], "/tf_static")
    return [fixed, *arm_messages(frames), *camera_messages(frames, **camera)]


def write_bag(path, sent, storage="mcap"):
    """`storage` is ros1, sqlite3 or mcap."""
    path.parent.mkdir(parents=True, exist_ok=True)
    store, connections = _store(storage == "ros1"), {}
    if storage == "ros1":
        writer, serialize = rosbag1.Writer(path := path.with_suffix(".bag")), store.serialize_ros1
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        serialize = store.serialize_cdr
    with writer:
        for topic, time, kind, fields in sorted(sent, key=lambda each: each.time):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(
                connections[topic],
                START * 10**9 + round(time * 1e9),
                serialize(_built(store, kind, fields), kind),
            )
    return path


@cache
def _store(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        store.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )
    return store


def _built(store, kind, fields):
    values = {}
    for name, (_, detail) in store.fielddefs[kind][1]:
        values[name] = value = fields[name]
        if isinstance(value, dict):
            values[name] = _built(store, detail, value)
        elif name == "transforms":
            values[name] = [_built(store, detail[0][1], each) for each in value]
    return store.types[kind](**values)
