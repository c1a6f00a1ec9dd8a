import codecs
import gzip

import numpy as np
import pytest
from made_up_runs import VERSION_1, as_bytes, opening, started, three_trials, trial

import ansor_explorer as ax
from ansor_explorer.journal import events as ev
from ansor_explorer.journal import lines
from ansor_explorer.journal.file import Writer, encode
from ansor_explorer.journal.state import RunState
from ansor_explorer.logs.source import Source

CLEAN = as_bytes(three_trials())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ansor"


def opened(path, data):
    path.write_bytes(data)
    return Source(path).state


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(codecs.BOM_UTF8 + CLEAN, id="byte-order mark"),
        pytest.param(b"# mine\n\n" + CLEAN.replace(b"\n", b"\n \n  # note\n"), id="comments"),
        pytest.param(CLEAN.rstrip(), id="no last line break"),
        pytest.param(gzip.compress(CLEAN), id="gzip"),
    ],
)
def test_a_file_as_people_have_it_gives_the_clean_files_result(path, data):
    state = opened(path, data)
    assert state.events == three_trials()
    assert state.notes == []


def test_two_files_joined_read_as_one_run_with_later_numbers(path):
    state = opened(path, CLEAN + codecs.BOM_UTF8 + CLEAN)
    assert [each.trial for each in state.trials] == [0, 1, 2, 3, 4, 5]
    assert state.trials[4].parents == (3,)
    assert state.confirmed == {0: 0.004, 1: 0.0025, 3: 0.004, 4: 0.0025}
    assert state.trials[5].elapsed_s == 6.0


def test_the_best_of_joined_files_may_come_from_the_first(path):
    slower = as_bytes(three_trials()).replace(b"0.0025", b"0.0035")
    assert opened(path, CLEAN + slower).tracks["mm", "cpu"].best.trial == 1
    faster = as_bytes([*opening(), trial(0, 0.001)])
    assert opened(path, CLEAN + faster).tracks["mm", "cpu"].best.trial == 3


def test_a_file_cut_at_any_byte_keeps_its_whole_lines_and_can_be_written_on(path):
    for length in range(CLEAN.index(b"\n"), len(CLEAN), 7):
        whole = CLEAN[: length + 1].count(b"\n")
        state = opened(path, CLEAN[:length])
        assert state.events == three_trials()[:whole]
        cut = b"\n" not in CLEAN[length - 1 : length + 1]
        assert state.notes == [f"Line {whole + 1} was cut short and is left out."] * cut

        writer = Writer(path)
        writer.append(started())
        writer.close()
        again = Source(path).state
        assert (again.events, again.notes) == ([*state.events, started()], state.notes)


def test_damage_before_the_end_is_an_error_with_its_line_number(path):
    rows = CLEAN.splitlines(keepends=True)
    with pytest.raises(ax.Error, match="line 5: it is damaged"):
        opened(path, b"".join([b"# a comment\n", *rows[:3], rows[3][:40] + b"\n", *rows[4:]]))
    with pytest.raises(ax.Error, match="line 4: trial 1 is where trial 0 should be"):
        opened(path, b"".join(rows[:3] + rows[4:]))
    with pytest.raises(ax.Error, match=r"line 4: .*\$\.latency_s"):
        opened(path, CLEAN.replace(b'"latency_s":0.004', b'"latency_s":"fast"'))


@pytest.mark.parametrize("version", [b"3", b'"3.0"'])
def test_a_newer_format_is_named(path, version):
    with pytest.raises(ax.Error, match=r"format version '?3.* reads 1 to 2"):
        opened(path, CLEAN.replace(b'"version":2', b'"version":' + version))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "line 1: this is not the start of a run file"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (b'{"input": [], "config": {}, "result": []}\n', "AutoTVM"),
        (CLEAN.rstrip() + b",\n", "line 8: it is not an event"),
        (gzip.compress(CLEAN)[:-20], "gzip data is damaged"),
        (CLEAN + b"[" * 100_000, "line 9: it nests over the limit of 400"),
        (CLEAN + b" " * (17 << 20), "line 9: it is over the limit of 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_the_cause(path, data, message):
    with pytest.raises(ax.Error, match=message):
        opened(path, data)


def test_brackets_in_text_are_not_nesting(path):
    error = '\\"[' * 1000
    assert (
        opened(path, as_bytes([*opening(), trial(0, None, error=error)])).trials[0].error == error
    )


def test_the_size_limit_holds_before_reading_and_after_unpacking(path, monkeypatch):
    with path.open("wb") as file:
        file.truncate(lines.MAX_FILE_BYTES + 1)
    with pytest.raises(ax.Error, match="over the limit of 1 GiB"):
        Source(path)
    monkeypatch.setattr(lines, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(ax.Error, match="over the limit"):
        opened(path, gzip.compress(CLEAN + b"\n" * 10_000))


def test_a_follower_sees_whole_events_as_they_arrive(path):
    writer = Writer(path)
    for event in opening():
        writer.append(event)
    source = Source(path)
    assert (source.state.state, source.refresh()) == ("running", False)

    line = encode(trial(0, 0.004))
    with path.open("ab", buffering=0) as file:
        file.write(line[:30])
        assert (source.refresh(), source.state.trials, source.state.notes) == (False, [], [])
        file.write(line[30:])
    assert (source.refresh(), len(source.state.trials)) == (True, 1)

    writer.close()  # as when its process is killed
    assert (source.refresh(), source.state.state) == (True, "stopped")


def test_a_follower_starts_afresh_when_the_file_is_replaced(path):
    path.write_bytes(CLEAN)
    source = Source(path)
    first = source.state
    path.write_bytes(as_bytes([*opening(), *(trial(n, 0.5) for n in range(9))]))
    assert source.refresh()
    assert (len(first.trials), len(source.state.trials)) == (3, 9)
    assert source.state.id != first.id


def test_a_second_writer_is_refused_until_the_first_closes(path):
    first = Writer(path)
    with pytest.raises(ax.Error, match="Another search is writing"):
        Writer(path)
    first.close()
    Writer(path).close()


def test_a_write_that_does_not_fit_leaves_the_file_as_it_was(path, small_disk):
    path.write_bytes(CLEAN)
    writer = Writer(path)
    with small_disk(len(CLEAN) + 20), pytest.raises(ax.Error, match=r"disk is full.*is intact"):
        writer.append(started())
    writer.close()
    assert path.read_bytes() == CLEAN


def test_an_event_that_could_not_be_read_again_is_never_left_in_the_file(path):
    path.write_bytes(CLEAN)
    writer, state = Writer(path), RunState(three_trials())
    for event in trial(3, 0.1, contributions={"x": float("nan")}), trial(7, 0.1):
        with pytest.raises(ax.Error):
            writer.append(event, state.apply)
    writer.close()
    assert (path.read_bytes(), len(state.trials)) == (CLEAN, 3)


def test_only_timing_again_changes_the_best():
    state = RunState([*opening(), trial(0, 0.004), trial(1, 0.001)])
    track = state.tracks["mm", "cpu"]
    assert track.best.trial == 0
    state.apply(
        ev.TrialsRetimed(task="mm", target="cpu", latencies_s={0: 0.005, 1: 0.003}, elapsed_s=3)
    )
    assert track.leads == [(1.0, 0, 0.004), (3, 1, 0.003)]
    assert state.trials[1].latency_s == 0.001


def test_a_file_of_format_version_1_still_opens_and_compiles():
    run = ax.load(VERSION_1)
    assert (run.state, len(run.trials), run.best.trial) == ("finished", 16, 12)
    assert run.tasks.best_s[0] == pytest.approx(3.2735e-6, rel=1e-4)
    assert list(run.best.loops.extent) == [64, 3, 16, 8, 3, 16, 4, 4, 16, 4, 16]
    a, b = np.ones((32, 64), np.float32), np.arange(64 * 48, dtype=np.float32).reshape(64, 48)
    assert (run.compile()(a, b) == a @ b).all()


def test_each_target_has_a_best_of_its_own(path):
    path.write_bytes(
        as_bytes(
            [
                *three_trials(),
                started("cuda"),
                trial(3, 0.0001, target="cuda"),
                started("opencl"),
                trial(4, None, target="opencl", error="no device"),
            ]
        )
    )
    run = ax.load(path)
    assert (run.best_of(target="cpu").trial, run.best_of("mm", "cuda").trial) == (1, 3)
    with pytest.raises(ax.Error, match=r"(?s)several.*run.best_of\('mm', 'cuda'\)"):
        _ = run.best
    with pytest.raises(ax.Error, match=r"No trial has succeeded \(1 crash\).*no device"):
        run.best_of(target="opencl")
