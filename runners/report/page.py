"""A report as one self-contained HTML page, and its tables and figures as files for a paper."""

import base64
import io
import logging
import re
from hashlib import sha256
from importlib import resources
from pathlib import Path

import av
import jinja2

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.runners.report.sections import Report

logger = logging.getLogger(__name__)

_LONGEST_NAME = 100


def write_page(report: Report, out: Path) -> None:
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise ArmkitError(f"--out must name an .html file, not {out}.")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": _base64, "read_video": _read_video}
    template = (resources.files("armkit.runners.report") / "page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(report=report)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, page.encode(errors="replace"))


def export(report: Report, folder: Path) -> None:
    """Each table as CSV and LaTeX, and each chart as PDF."""
    folder.mkdir(parents=True, exist_ok=True)
    tables = {f"{each.task}-{table.name}": table for each in report.sections for table in each.tables}
    for name, table in (tables | ({"overview": report.overview} if report.overview else {})).items():
        write_atomically(folder / f"{_file_name(name)}.csv", table.csv().encode(errors="replace"))
        write_atomically(folder / f"{_file_name(name)}.tex", table.latex().encode(errors="replace"))
    for section in report.sections:
        for chart in section.charts:
            write_atomically(folder / f"{_file_name(f'{section.task}-{chart.name}')}.pdf", chart.pdf())


def _file_name(name: str) -> str:
    """A file name that LaTeX accepts. If characters are lost, a checksum keeps it unique."""
    name = re.sub(r"[ (),/]+", "-", name).strip("-")
    safe = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    return safe if safe == name else f"{safe}-{sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def _read_video(path: Path) -> bytes:
    data = path.read_bytes()
    try:
        with av.open(io.BytesIO(data), "r", format="mp4") as video:
            whole = sum(1 for _ in video.decode(video=0)) == video.streams.video[0].frames
    except (av.FFmpegError, IndexError, OSError):
        whole = False
    if not whole:
        logger.warning(f"{path} is damaged, and may not play.")
    return data


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
