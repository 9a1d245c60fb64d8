"""Observations in the layouts that LeRobot writes, without armkit's own exporter."""

import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

from armkit.helpers.observation import read_camera

FPS = 10
COLOUR = "observation.images.front"
NAMES = ["ee.x", "ee.y", "ee.z", "ee.wx", "ee.wy", "ee.wz", "ee.gripper_pos"]


def cartesian(frame):
    pose = frame["gripper_pose"]
    return np.r_[pose[:3], Rotation.from_quat(pose[3:]).as_rotvec(), 5 + 90 * frame["gripper_open"]]


def write_lerobot(root, episodes, version="v3.0", names=NAMES, state=cartesian):
    """Version 3 has one file for all episodes, and depth as video. 2.1 has arrays and no calibration."""
    is_packed = version == "v3.0"
    height, width = read_camera(episodes[0][0], "front")[1].shape
    features = {
        "observation.state": {
            "dtype": "float32",
            "shape": [len(names)],
            "names": names if is_packed else {"motors": names},
        },
        COLOUR: {"dtype": "video", "shape": [height, width, 3]},
        "task_index": {"dtype": "int64", "shape": [1]},
    }
    if is_packed:
        features[f"{COLOUR}_depth"] = {
            "dtype": "video",
            "shape": [height, width, 1],
            "info": {"is_depth_map": True},
        }
        features |= {
            f"observation.{key}.front": {"dtype": "float32", "shape": [side] * 2}
            for key, side in (("intrinsics", 3), ("extrinsics", 4))
        }
        file = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        paths = {"data_path": f"data/{file}.parquet", "video_path": f"videos/{{video_key}}/{file}.mp4"}
    else:
        features["observation.depth.front"] = {"dtype": "uint16", "shape": [height, width]}
        chunk, file = "chunk-{episode_chunk:03d}", "episode_{episode_index:06d}"
        paths = {
            "data_path": f"data/{chunk}/{file}.parquet",
            "video_path": f"videos/{chunk}/{{video_key}}/{file}.mp4",
        }
    videos = [key for key, feature in features.items() if feature["dtype"] == "video"]
    numbered = [[frame | {"episode": index} for frame in frames] for index, frames in enumerate(episodes)]
    packed = [frame for frames in numbered for frame in frames]
    for index, frames in enumerate([packed] if is_packed else numbered):
        place = {"chunk_index": 0, "file_index": 0, "episode_chunk": 0, "episode_index": index}
        rows = [_row(frame, state, is_packed) for frame in frames]
        pq.write_table(
            pa.Table.from_pylist(rows), _made(root / paths["data_path"].format(**place)), row_group_size=16
        )
        for key in videos:
            _write_video(
                _made(root / paths["video_path"].format(video_key=key, **place)), frames, key != COLOUR
            )
    tasks = [{"task_index": index, "task": f"wipe spot {index}"} for index in range(len(episodes))]
    listed = [
        {"episode_index": i, "tasks": [tasks[i]["task"]], "length": len(frames)}
        for i, frames in enumerate(episodes)
    ]
    info = {"codebase_version": version, "fps": FPS, "total_episodes": len(episodes), "features": features}
    _made(root / "meta/info.json").write_text(json.dumps(info | paths))
    if not is_packed:
        for name, rows in (("episodes", listed), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return root
    for row, start in zip(listed, np.cumsum([0, *map(len, episodes)]), strict=False):
        row |= {
            f"{part}/{key}_index": 0
            for part in ("data", *(f"videos/{key}" for key in videos))
            for key in ("chunk", "file")
        }
        row |= {f"videos/{key}/from_timestamp": start / FPS for key in videos}
    pq.write_table(pa.Table.from_pylist(listed), _made(root / "meta/episodes/chunk-000/file-000.parquet"))
    pq.write_table(pa.Table.from_pylist(tasks), root / "meta/tasks.parquet")
    return root


def _row(frame, state, is_packed):
    _, depth, camera = read_camera(frame, "front")
    row = {
        "observation.state": state(frame).tolist(),
        "episode_index": frame["episode"],
        "task_index": frame.get("task", frame["episode"]),
    }
    if is_packed:
        return row | {f"observation.{key}.front": matrix.tolist() for key, matrix in vars(camera).items()}
    return row | {"observation.depth.front": np.rint(1000 * depth).astype(int).tolist()}


def _write_video(file, frames, is_depth):
    with av.open(str(file), "w") as container:
        options = (
            {"x265-params": "lossless=1:log-level=none", "preset": "ultrafast"} if is_depth else {"crf": "10"}
        )
        stream = container.add_stream("hevc" if is_depth else "h264", rate=FPS, options=options | {"g": "2"})
        codec = stream.codec_context
        codec.height, codec.width = read_camera(frames[0], "front")[1].shape
        codec.pix_fmt = "gray12le" if is_depth else "yuv420p"
        for frame in frames:
            pixels, depth, _ = read_camera(frame, "front")
            if is_depth:
                pixels = (
                    np.rint(4095 * np.log((depth + 3.5) / 3.51) / np.log(13.5 / 3.51))
                    .clip(0, 4095)
                    .astype(np.uint16)
                )
            image = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), format="gray12le" if is_depth else "rgb24"
            )
            container.mux(stream.encode(image))
        container.mux(stream.encode())


def _made(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
