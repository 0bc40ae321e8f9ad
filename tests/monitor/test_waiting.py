from types import SimpleNamespace

from pump.monitor.status import FlowStatus, TransferStatus
from pump.monitor.waiting import _reason


def test_a_running_download_tells_how_far_it_is():
    flow = FlowStatus(transfers=[TransferStatus(number, "", number * 1000, 9000, 1, 2) for number in (1, 2)])
    reason = _reason(SimpleNamespace(id=2, running=True), flow, SimpleNamespace(running=True))
    assert reason == "it is under way: 2,000 of 9,000 bytes so far"
