import pytest
import yaml

from armkit.conf.compose import compose_config
from armkit.helpers.bounded_yaml import YamlLimitError, load_yaml
from armkit.helpers.errors import ArmkitError
from armkit.helpers.formats import RUN_CONFIG
from armkit.runners.policy.import_weights import read_hydra_config


def doubling(first, later, levels=14):
    """Small enough that a reader with no limit ends too, and fails the test."""
    return f"a0: &a0 {first}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {later.replace('@', f'*a{i}')}\n" for i in range(levels)
    )


HOSTILE = {
    "lists": doubling("[word, word]", "[@, @]"),
    "groups": doubling("{x: 1}", "{left: @, right: @}"),
    "merges": doubling("{x: 1}", "{<<: [@, @]}"),
    "one long text": f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 100}]",
    "one long key": f"? {'x' * 10_000}\n: {{{', '.join(f'k{i}: 1' for i in range(100))}}}",
    "brackets": "a: " + "[" * 5000 + "]" * 5000,
    "dashes": "a:\n" + "- " * 100 + "x",
    "dots": "format_version: 10\n" + "a." * 500 + "a: 1",
    "a chain of aliases": doubling("[x]", "[@]", 1000),
    "itself": "a: &a [*a]",
    "a large file": "a: 1\n" + "#" * 100_000,
}


@pytest.mark.parametrize("name", HOSTILE)
def test_every_reader_refuses_yaml_that_is_huge_or_deep_once_written_out(tmp_path, name):
    path = tmp_path / "hostile.yaml"
    path.write_text(HOSTILE[name])
    with pytest.raises(YamlLimitError):
        load_yaml(path.read_bytes())
    for read in (read_hydra_config, lambda path: compose_config([], config_file=path)):
        with pytest.raises(ArmkitError, match=r"hostile\.yaml: it is (over 100 kB|nested over 16 deep)"):
            read(path)


@pytest.mark.parametrize("name", ["lists", "merges", "brackets"])
def test_a_runs_own_config_is_bounded_too(tmp_path, name):
    (tmp_path / "config.yaml").write_text(HOSTILE[name])
    with pytest.raises(ArmkitError, match=r"config\.yaml is damaged \(it is (over 100 kB|nested over 16)"):
        RUN_CONFIG.read(tmp_path)


def test_ordinary_anchors_aliases_and_merges_work(tmp_path):
    text = b"base: &base {size: &size [8, 8], on: 1.5}\nother: {<<: *base, crop: *size, none: ~}"
    assert load_yaml(text) == yaml.safe_load(text)
    assert load_yaml(b"") is None
    path = tmp_path / "own.yaml"
    path.write_text("rlbench.camera_resolution: &size [24, 24]\nmethod.crop_shape: *size")
    assert compose_config([], config_file=path).method.crop_shape == (24, 24)


@pytest.mark.parametrize("value", ["2024-13-45", "!!bool maybe", "!!timestamp x", "!!python/name:os.getcwd"])
def test_a_value_that_cannot_be_made_is_a_yaml_error(value):
    with pytest.raises(yaml.YAMLError):
        load_yaml(f"a: {value}".encode())
