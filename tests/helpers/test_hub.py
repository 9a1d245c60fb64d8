import shutil
import socketserver
import threading

import pytest

SCRIPT = """
from armkit.helpers.errors import ArmkitError
from armkit.helpers.sentences import embed
print(embed("lab/cached", ["go left"]).shape)
for name in ("lab/absent", "lab/partial"):
    try:
        embed(name, ["go left"])
    except ArmkitError as error:
        print(error)
"""


@pytest.fixture
def dead_hub(monkeypatch):
    """The requests made of a hub that hangs up on each."""
    requests = []

    class HangUp(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().split()[1].decode())

    with socketserver.TCPServer(("127.0.0.1", 0), HangUp) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield requests
        server.shutdown()


def test_offline_a_cached_model_asks_nothing_and_a_missing_one_asks_once(
    dead_hub, encoder, run_python, monkeypatch, tmp_path
):
    for name, missing in (("cached", ()), ("partial", ("tokenizer*", "vocab*"))):
        folder, commit = tmp_path / "hub" / f"models--lab--{name}", "0" * 40
        shutil.copytree(encoder, folder / "snapshots" / commit, ignore=shutil.ignore_patterns(*missing))
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shape, *refusals = run_python("-c", SCRIPT).stdout.splitlines()
    assert shape == "(1, 64)"
    assert len(refusals) == 2 and all("the network, or name a folder" in each for each in refusals)
    assert [path for path in dead_hub if "/lab/" in path] == [
        f"/lab/{name}/resolve/main/config.json" for name in ("absent", "partial")
    ]
