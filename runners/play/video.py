"""Videos of an episode: the arm's motion beside what the policy attended to."""

import io
import textwrap
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageDraw, ImageFont

from armkit.helpers.camera import resize_rgb
from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.heatmap import overlay_attention

Image = NDArray[np.uint8]

FRAME_RATE = 20
PAUSE_FRAMES = 8
"""How long each decision, and the outcome, stays on screen."""
MIN_HEIGHT = 256


class Video:
    def __init__(self) -> None:
        self._shots: list[tuple[Image, Image]] = []
        self._motion: Image | None = None
        self._view: Image | None = None
        self.caption: str | None = None
        """Written under every frame."""

    def add_motion(self, frame: Image) -> None:
        """From an environment that records. Without any, the camera's own images stand in."""
        self._motion = np.array(frame)
        if self._motion.shape[2:] != (3,):
            raise ArmkitError(
                f"A frame for a video must be RGB (H, W, 3), not of shape {self._motion.shape}."
            )
        if self._view is not None:
            self._shots.append((self._motion, self._view))

    def add_decision(self, rgb: Image, attention: NDArray[Any] | None) -> None:
        """Pause on the camera's image (H, W, 3), then keep it beside the motion that follows."""
        self._view = image = rgb.copy()
        if attention is not None:
            seen = resize_rgb(image, (attention.shape[0], attention.shape[1]))
            self._view = overlay_attention(seen, attention, scale=max(MIN_HEIGHT // len(seen), 1))
        self._shots += [(image if self._motion is None else self._motion, self._view)] * PAUSE_FRAMES

    def add_outcome(self, rgb: Image) -> None:
        if self._motion is None and self._view is not None:
            self._shots.append((rgb.copy(), self._view))

    def save(self, path: Path) -> None:
        """Write H.264 in MP4, which browsers play."""
        shots = self._shots + self._shots[-1:] * PAUSE_FRAMES
        height = _even(max(MIN_HEIGHT, shots[-1][0].shape[0]))
        left, right = ((_even(height * image.shape[1] / image.shape[0]), height) for image in shots[-1])
        strip = caption_strip(self.caption, left[0] + right[0], height // 16)
        buffer = io.BytesIO()
        with av.open(buffer, "w", format="mp4") as container:
            stream = container.add_stream("libx264", rate=FRAME_RATE, options={"preset": "veryfast"})
            stream.width, stream.height, stream.pix_fmt = strip.shape[1], height + len(strip), "yuv420p"
            for motion, view in shots:
                pixels = np.hstack(
                    [cv2.resize(motion, left), cv2.resize(view, right, interpolation=cv2.INTER_NEAREST)]
                )
                frame = np.vstack([pixels, strip]).astype(np.uint8)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        write_video(path, buffer.getvalue())


def caption_strip(text: str | None, width: int, size: int) -> Image:
    """White on black, in letters of that size. It has no rows if there is no text."""
    lines = textwrap.wrap(text or "", max(int(1.6 * width / size), 8))
    strip = PIL.Image.new("RGB", (width, len(lines) * _even(1.5 * size)))
    if lines:
        import matplotlib  # Its font has far more alphabets than Pillow's own.

        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
        for row, line in enumerate(lines):
            middle = (width / 2, (row + 0.5) * strip.height / len(lines))
            ImageDraw.Draw(strip).text(middle, line, fill="white", font=font, anchor="mm")
    return np.asarray(strip, np.uint8).reshape(strip.height, width, 3)


def write_video(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        # Any other error would pass for a simulator's, and be tried again.
        raise ArmkitError(
            f"Cannot write {path}: {error.strerror}. Make room there, and try again."
        ) from error


def _even(size: float) -> int:
    """H.264 in yuv420p takes only even sizes."""
    return 2 * round(size / 2)
