"""Files of every released format open whole. The fixtures are searches of one softmax."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import ansor_explorer as ax
from ansor_explorer.steps import Chunk, Prefetch, VectorMath

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1, VERSION_2 = FIXTURES / "version1-softmax.ansor.gz", FIXTURES / "version2.ansor"
FINISHING = (
    VectorMath("softmax"),
    VectorMath("exp"),
    Prefetch("exp", "X", 1024),
    Prefetch("exp", "softmax", 0),
    Chunk("softmax", 32),
)


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2])
def test_a_trial_has_its_finishing_steps_whether_or_not_the_file_says_them(path):
    run = ax.load(path)
    assert len(run.trials) == 8 and run.program(0).steps[-len(FINISHING) :] == FINISHING
    x = np.random.default_rng(0).normal(size=(1024, 1024)).astype("float32")
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(run.program(0).compile()(x), expected, rtol=1e-5)


def test_a_decision_against_a_finishing_step_is_kept(tmp_path):
    (tmp_path / "run.ansor").write_text(
        VERSION_2.read_text().replace(',["chunk","softmax",32]', "")
    )
    assert ax.load(tmp_path / "run.ansor").program(0).steps[-4:] == FINISHING[:-1]


def test_version_1_gives_the_same_programs_after_an_export_and_after_another_search(tmp_path):
    old, path = ax.load(VERSION_1), tmp_path / "run.ansor"
    programs = [program.steps for program in old.trials.program]
    old.export(tmp_path / "exported.ansor")
    assert [each.steps for each in ax.load(tmp_path / "exported.ansor").trials.program] == programs

    path.write_bytes(gzip.decompress(VERSION_1.read_bytes()))
    ax.tune("softmax:1024,1024", path=path, trials=3, threads=2, progress=False)
    both = [program.steps for program in ax.load(path).trials.program]
    assert both[:8] == programs and len(set(both)) == 11
