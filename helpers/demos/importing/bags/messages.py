"""The pixels of `Image` and `CompressedImage` messages, and the intrinsics of `CameraInfo`."""

import re
import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from armkit.helpers.demos.importing.decoding import check_side, decode_colour, decode_counts
from armkit.helpers.demos.importing.documents import Keys
from armkit.helpers.demos.importing.intrinsics import Intrinsics, read_intrinsics
from armkit.helpers.errors import ArmkitError, prefixed

_COLOUR = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
}
"""By encoding: the bytes in a pixel, and what makes RGB of them."""
_DEPTH = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
_DEPTH_HEADER = struct.Struct("<iff")
"""What `compressedDepth` puts before its PNG: a format, and two constants that quantise inverse depth."""


def encoding_of(message: Any) -> str:
    """Of a compressed image, the encoding that it had before, if it says; or else its format."""
    text = message.format if _is_compressed(message) else message.encoding
    return text.partition(";")[0].strip().lower()


def kind_of(topic: str, message: Any) -> str | None:
    """Whether it is "colour" or "depth". None for infrared and other images."""
    encoding, is_named_depth = encoding_of(message), "depth" in topic.lower()
    if re.search("confidence|disparity", topic.lower()):
        return None
    if encoding in _DEPTH:
        return "depth" if is_named_depth or encoding != "mono16" else None
    if encoding in _COLOUR:
        return None if encoding == "mono8" else "colour"
    if _is_compressed(message):
        return "depth" if is_named_depth and "png" in encoding else "colour"
    return None


def colour_pixels(message: Any, where: str) -> NDArray[np.uint8]:
    """RGB (H, W, 3)."""
    if _is_compressed(message):
        rgb = decode_colour(message.data.tobytes(), where)
        # OpenCV takes what it compresses for BGR, so RGB that was not converted first comes back reversed.
        return rgb[..., ::-1] if message.format.endswith("compressed rgb8") else rgb
    channels, conversion = _known(_COLOUR, message, where, "colour")
    pixels = _raw_pixels(message, np.dtype(np.uint8), channels, where)
    return pixels if conversion is None else np.asarray(cv2.cvtColor(pixels, conversion), np.uint8)


def depth_pixels(message: Any, where: str) -> NDArray[Any]:
    """(H, W), as whole numbers of millimetres or as floats of metres."""
    if not _is_compressed(message):
        order = ">" if message.is_bigendian else "<"
        return _raw_pixels(message, np.dtype(order + _known(_DEPTH, message, where, "depth")), 1, where)[
            ..., 0
        ]
    data = message.data.tobytes()
    if "compresseddepth" not in message.format.lower():
        return decode_counts(data, where)
    if "rvl" in message.format.lower():
        raise ArmkitError(
            f"{where} is compressed as RVL, which armkit cannot read. Record it as PNG, or raw."
        )
    counts = decode_counts(data[_DEPTH_HEADER.size :], where)
    if encoding_of(message) != "32fc1":
        return counts
    _, scale, shift = _DEPTH_HEADER.unpack_from(data)
    return np.divide(
        scale, counts - np.float32(shift), out=np.zeros(counts.shape, np.float32), where=counts > 0
    )


def intrinsics_of(topic: str, info: Any, image_topic: str) -> Intrinsics:
    """By ROS's convention, only a topic with `rect` in its name has rectified images."""
    fields = {name.lower(): value for name, value in vars(info).items()}
    given = {name: fields[name].tolist() for name in "dkrp"}
    given |= {
        name: fields[name] for name in ("width", "height", "distortion_model", "binning_x", "binning_y")
    }
    entry = Keys(intrinsics=given | {"roi": vars(info.roi)})
    entry["rectified"] = "rect" in image_topic.lower() and any(given["p"])
    if entry["rectified"] and not given["p"][3]:
        entry["extrinsics_of"] = (
            "rectified"  # As in image_pipeline, which puts its points in the image's frame.
        )
    with prefixed(topic):
        return read_intrinsics(topic, entry)


def _is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _known(encodings: dict[str, Any], message: Any, where: str, kind: str) -> Any:
    if (encoding := encoding_of(message)) not in encodings:
        raise ArmkitError(
            f"{where} is encoded as {message.encoding}, and {kind} must be {', '.join(encodings)}."
        )
    return encodings[encoding]


def _raw_pixels(message: Any, dtype: np.dtype[Any], channels: int, where: str) -> NDArray[Any]:
    width, height, used = message.width, message.height, message.width * channels * dtype.itemsize
    check_side(where, width, height)
    if not 0 < used <= message.step or not 0 < height * message.step <= message.data.size:
        raise ArmkitError(
            f"{where} has {message.data.size:,} bytes in rows of {message.step:,}, too few for "
            f"{width}x{height} {message.encoding}. Check its driver."
        )
    rows = message.data[: height * message.step].reshape(height, -1)[:, :used]
    return np.ascontiguousarray(rows).view(dtype).reshape(height, width, channels)
