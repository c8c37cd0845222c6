from fnmatch import fnmatchcase

import pytest
from runs import write_run

import agentbench


@pytest.fixture(scope="session")
def summary(tmp_path_factory):
    """Of the usual run, with these changes."""
    folder = tmp_path_factory.mktemp("run")
    return lambda **changes: agentbench.read_summary(write_run(folder, **changes))


@pytest.fixture(scope="session")
def expect(summary):
    """Asserts that a run has exactly these findings, each given as `level code: words of its message`.

    `...` stands for any words, and a message must begin with the first.
    """

    def compare(findings, **changes):
        made = summary(**changes)
        lines = [f"{found['level']} {found['code']}: {found['message']}" for found in made["findings"]]
        wanted = [findings] if isinstance(findings, str) else findings or []
        assert len(lines) == len(wanted), lines
        for line, words in zip(lines, wanted, strict=True):
            assert fnmatchcase(line, words.replace("...", "*") + "*"), line
        assert made["valid"] == (not any(words.startswith("error") for words in wanted))
        return made

    return compare
