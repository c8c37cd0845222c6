"""The commands of the README and the tutorial that need Slurm."""

import pytest
from manual import follow, stories, title

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("story", stories("cluster"), ids=title)
def test_a_job_does_what_its_page_says(tmp_path, slurm, story):
    follow(story, tmp_path, env=slurm[0] | {"SBATCH_PARTITION": "p"})
    jobs = list(tmp_path.glob("*/slurm/*_submission.sh"))
    assert jobs and not any("--gpus" in job.read_text() for job in jobs)
