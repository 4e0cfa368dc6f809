"""torchrun on gloo, over loopback."""

import json
import sys
from pathlib import Path

import pytest
import torch
from harness import preloaded, read_events

JOB = Path(__file__).with_name("ranks_job.py")


def launch(**options):
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"
    preloaded(sys.executable, *torchrun, JOB, GLOO_SOCKET_IFNAME="lo", **options)
    return [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="needs gloo")
def test_ddp_and_fsdp2_stay_in_step_with_no_added_collective_and_their_own_dither():
    plain, ours = launch(preload=""), launch()
    for kind in plain[0]["weights"]:
        assert ours[0]["weights"][kind] == ours[1]["weights"][kind]
        assert ours[0]["weights"][kind] == pytest.approx(plain[0]["weights"][kind], abs=2e-4)
        assert ours[0]["collectives"][kind] == plain[0]["collectives"][kind] > 0
        assert all(rank["ratio"][kind] > 5 for rank in ours)
    assert ours[0]["each_layer_sharded"] == pytest.approx(plain[0]["each_layer_sharded"], abs=1e-3)
    assert plain[0]["same_batch"] == plain[1]["same_batch"]
    assert ours[0]["same_batch"] != ours[1]["same_batch"]
    assert sorted(event["rank"] for event in read_events("comet-reports") if event["event"] == "start") == [
        0,
        1,
    ]
