from armkit.helpers.console import display


def shown(capsys):
    with display() as bar:
        bar.begin("Training", 10, 3)
        bar.advance("practice success 75%")
    return capsys.readouterr().err


def test_a_terminal_gets_a_bar_with_success_and_time_left(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    text = shown(capsys)
    assert all(part in text for part in ("Training", "4/10", "practice success 75%", "left"))


def test_a_log_file_gets_no_bar(monkeypatch, capsys):
    for name in ("TTY_COMPATIBLE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    assert shown(capsys).strip() == ""
