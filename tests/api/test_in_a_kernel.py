"""`ax.tune` in a real Jupyter kernel, whose event loop is running."""

import json

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from waiting import still_running, trials_in, until

import ansor_explorer as ax


@pytest.fixture
def kernel(tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    yield manager, client
    client.stop_channels()
    if manager.has_kernel:
        manager.shutdown_kernel(now=True)


def outputs_of(client, code):
    messages = []
    reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
    assert reply["content"]["status"] == "ok", reply["content"]
    kinds = "stream", "display_data", "execute_result", "clear_output"
    return [message["content"] for message in messages if message["msg_type"] in kinds]


def test_tuning_in_a_cell_is_quiet_survives_an_interrupt_and_ends_with_the_kernel(kernel, tmp_path):
    manager, client = kernel
    outputs = outputs_of(
        client,
        "import ansor_explorer as ax\n"
        "print('before', flush=True)\n"
        "run = ax.tune('matmul:32,32,32', trials=8)\n"
        "print(len(run.trials), run.state, flush=True)",
    )
    before, bar, after = outputs
    assert (before["text"], after["text"]) == ("before\n", "8 finished\n")
    assert "application/vnd.jupyter.widget-view+json" in bar["data"]
    assert len(json.dumps(outputs)) < 2000

    path = tmp_path / "run.ansor"
    long_search = "ax.tune('matmul:128,128,128', trials=500, path='run.ansor')"
    client.execute(long_search, stop_on_error=False)
    until(lambda: trials_in(path) >= 4)
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"
    interrupted = ax.load(path)
    assert interrupted.state == "stopped"
    assert set(interrupted.trials.status) == {"ok"}
    process = psutil.Process(manager.provisioner.pid)
    until(lambda: all(child.cpu_percent(0.1) < 20 for child in process.children()), seconds=5)

    client.execute(long_search)
    until(lambda: trials_in(path) >= len(interrupted.trials) + 2)
    workers, finished = process.children(recursive=True), trials_in(path)
    manager.shutdown_kernel(now=True)  # the first half of a restart
    assert workers
    until(lambda: not still_running(workers), seconds=5)
    assert trials_in(path) >= finished
