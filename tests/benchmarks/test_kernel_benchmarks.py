import json
import tarfile

import pytest
import torch

from benchmarks import attention, gpu_check, gpu_serving, interaction
from benchmarks.attention import peers
from benchmarks.ceilings import Ceilings
from benchmarks.memory import peak_extra_bytes
from benchmarks.workloads import Workload

CPU = torch.device("cpu")


def peers_by_case(rows, workload="3 uniform rows, "):
    found = {}
    for row in rows:
        if row["case"].startswith(workload):
            found.setdefault(row["case"].removeprefix(workload), set()).add(row["peer"])
    return found


def test_attention_agrees_with_every_peer():
    everyone, padded = {"padded dense", "padded flash", "row by row"}, {"padded dense", "padded flash"}
    expected = {"HSTU, forward": {"padded HSTU"}}
    for mask in "full", "causal":
        expected |= {
            f"{mask}, forward": everyone,
            f"{mask}, forward and backward": everyone,
            f"{mask}, memory": padded,
        }
    assert peers_by_case(attention.run(CPU, quick=True)) == expected


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("causal", [False, True])
def test_the_flex_peer_masks_the_same_keys(causal, monkeypatch):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    monkeypatch.setattr(peers, "_compiled_flex", lambda: (create_block_mask, flex_attention))
    x = Workload("toy", [3, 9], CPU, quick=True).rows(2, 16)
    flex = peers.flex(x, causal)
    theirs = flex.unpack([flex.attend(*flex.pack(x.values) * 3)])
    torch.testing.assert_close(theirs, peers.ours(x, causal=causal).attend(*[x.values] * 3))


def test_interaction_agrees_with_every_peer():
    found = peers_by_case(interaction.run(CPU, quick=True))
    assert found.pop("geometric mean of the six")
    assert len(found) == 9
    assert all("padded" in names and len(names) > 1 for names in found.values())


def test_peak_memory_counts_what_is_held_at_once():
    def call():
        for _ in range(3):
            torch.zeros(1000).neg()

    assert peak_extra_bytes(call, CPU) == 8000


def test_the_ceiling_that_binds_is_the_one_reported():
    ceilings = Ceilings(flops=100, bytes=10)
    assert ceilings.share(100, 1, milliseconds=2000) == {"ceiling": "matmul", "share_of_ceiling": 0.5}
    assert ceilings.share(1, 10, milliseconds=4000) == {"ceiling": "memory", "share_of_ceiling": 0.25}


def test_the_gpu_check_reports_every_step(tmp_path, capsys):
    plan = [
        ({"broken": ["-c", "print('FAILED a test'); raise SystemExit(3)"]}, 60),
        ({"stuck": ["-c", "import time; time.sleep(60)"]}, 0.1),
        ({"sound": ["-c", "print('fine')"]}, 60),
    ]
    assert not gpu_check.check(plan, tmp_path, CPU)
    outcomes = [line.split(" | ")[1] for line in (tmp_path / "README.md").read_text().splitlines()[-3:]]
    assert outcomes == ["failed with status 3 |", "out of time |", "passed |"]
    assert (tmp_path / "sound.log").read_text() == "fine\n"
    assert capsys.readouterr().out.startswith("broken: FAILED a test\n")
    with tarfile.open(f"{tmp_path}.tar.gz") as archive:
        assert f"{tmp_path.name}/stuck.log" in archive.getnames()
    assert gpu_check.check(plan[2:], tmp_path, CPU)


def test_the_gpu_check_s_stages_run_each_file_once_and_in_time(tmp_path):
    stages = gpu_check.stages(tmp_path).values()
    assert all(sum(one.seconds for one in rounds) < 8 * 60 for rounds in stages)
    first_steps = [next(iter(one.steps.values())) for rounds in stages for one in rounds]
    files = [argument for step in first_steps for argument in step if argument.endswith(".py")]
    assert sorted(files) == sorted(map(str, gpu_check.files_with_gpu_tests()))
    assert any(file.endswith("test_fusion.py") for file in files)


def test_the_gpu_check_fails_a_benchmark_that_timed_nothing(tmp_path):
    def passes(*rows):
        results = tmp_path / "toy.json"
        script = f"open({str(results)!r}, 'w').write({json.dumps({'rows': rows})!r})" if rows else "pass"
        return gpu_check.check([({"toy": ["-c", script, "--json", str(results)]}, 60)], tmp_path, CPU)

    assert passes({"case": "toy", "speedup": 2})
    assert not passes(), "nor do the last run's rows count"
    assert not passes({"case": "ceilings"})


def test_gpu_serving_agrees_with_every_peer(shop):
    found = [row["peer"] for row in gpu_serving.race_version(shop / "model", CPU, quick=True)]
    assert found == ["padded flash", "eager float32", "cpu float32", "uncached"]
