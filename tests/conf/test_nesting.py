import pytest

from armkit.conf.compose import compose_config
from armkit.conf.overrides import expand_sweep
from armkit.conf.plan import split_cluster
from armkit.helpers.errors import ArmkitError

TEXTS = ["rlbench.task", "rlbench.demo_path", "rlbench.eval_demo_path", "replay.path", "framework.logdir"]
BRACKETS = "[" * 3000 + "]" * 3000


@pytest.mark.parametrize(
    ("read", "override"),
    [
        (compose_config, f"rlbench.cameras={BRACKETS}"),
        (compose_config, "framework.logdir=" + "${" * 2000 + "a" + "}" * 2000),
        (expand_sweep, f"rlbench.cameras=choice({BRACKETS})"),
        (split_cluster, f"cluster.setup={BRACKETS}"),
        (split_cluster, "cluster." + "a." * 3000 + "a=1"),
    ],
    ids=range(5),
)
def test_deep_nesting_on_the_command_line_is_refused(read, override):
    with pytest.raises(ArmkitError, match="is nested over 16 deep"):
        read([override])


@pytest.mark.parametrize("form", ["${%s}", "${oc.select:%s,x}", "${${oc.select:absent,%s}}"])
def test_references_that_multiply_are_refused(tmp_path, form):
    settings = {key: form % earlier * 5 for earlier, key in zip(["recipe", *TEXTS], TEXTS, strict=False)}
    with pytest.raises(ArmkitError, match="over 200"):
        compose_config([f"{key}={text}" for key, text in settings.items()])
    (tmp_path / "own.yaml").write_text("\n".join(f"{key}: {text}" for key, text in settings.items()))
    with pytest.raises(ArmkitError, match=r"own\.yaml: .* over 200"):
        compose_config([], config_file=tmp_path / "own.yaml")


def test_references_that_multiply_between_a_file_and_the_command_line_are_refused(tmp_path):
    lines = [(key, f"${{{earlier}}}" * 5) for earlier, key in zip(["recipe", *TEXTS], TEXTS, strict=False)]
    (tmp_path / "own.yaml").write_text("\n".join(map(": ".join, lines[::2])))
    with pytest.raises(ArmkitError, match="over 200"):
        compose_config(list(map("=".join, lines[1::2])), config_file=tmp_path / "own.yaml")


def test_yaml_aliases_inside_a_reference_are_refused():
    with pytest.raises(ArmkitError, match=r"cameras gives YAML aliases to oc\.create"):
        compose_config(['rlbench.cameras=${oc.create:"[&a [x, x], [*a, *a]]"}'])


def test_a_long_chain_of_references_is_refused():
    chain = [f"cluster.additional_parameters.a{i}=${{a{i + 1}}}" for i in range(150)]
    with pytest.raises(ArmkitError, match=r"a0 leads .* chain of over 16"):
        split_cluster(["cluster=slurm", *chain])


def test_many_ordinary_references_work(monkeypatch):
    monkeypatch.setenv("SCRATCH", "/scratch")
    name = "${rlbench.task}/${method.name}-${rlbench.demos}-${replay.batch_size}-${.start_seed}"
    config = compose_config(
        [
            "framework.logdir=${oc.env:SCRATCH,${oc.env:HOME,.}}/" + name,
            "replay.path=${framework.logdir}/${rlbench.task}",
            "rlbench.eval_demo_path=${replay.path}/${rlbench.task}",
            "framework.start_seed=${rlbench.demos}",
            "rlbench.task=reach_target",
        ]
    )
    assert config.rlbench.eval_demo_path == "/scratch/reach_target/ARM-10-16-10/reach_target/reach_target"


def test_a_vast_exponent_is_not_worked_out():
    with pytest.raises(ArmkitError, match="must be a whole number"):
        compose_config(["replay.batch_size=1e-999999999"])
