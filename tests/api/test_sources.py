"""`Program.source` and the Code tab generate code in one way."""

import pytest

import ansor_explorer as ax
from ansor_explorer.backend import source as generator
from ansor_explorer.measure.lock import machine_lock
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene


def from_the_program(run):
    return run.best.source("asm")


def from_the_code_tab(run):
    reply = answer(Scene(run._state), "code", {"trial": run.best.trial, "kind": "asm"})
    return "".join(text for _, text in reply["answer"]["tokens"])


@pytest.mark.parametrize("assembly", [from_the_program, from_the_code_tab])
def test_code_is_made_under_the_lock_and_without_the_files_compiler_flags(
    assembly, tuned, tmp_path, monkeypatch
):
    expected, real, seen = tuned.best.source("asm"), generator.source, []

    def watched(graph, steps, machine, kind):
        with machine_lock(keep_waiting=lambda: False) as was_free:
            seen.append((was_free, "cl-opt" in machine.config))
        return real(graph, steps, machine, kind)

    plain, flagged = '"target_config":{', '"target_config":{"cl-opt":["-no-such-flag"],'
    (tmp_path / "run.ansor").write_text(tuned.path.read_text().replace(plain, flagged))
    run = ax.load(tmp_path / "run.ansor")
    assert "cl-opt" in run._state.searches[0].target_config

    monkeypatch.setattr(generator, "source", watched)
    assert assembly(run) == expected
    assert seen == [(False, False)]
