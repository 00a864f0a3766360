"""Public task files and catalogs, against what SkyPilot makes of them. They are not part of this project."""

import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from skyfleet.task.document import Document, read_documents
from skyfleet.task.groups import resolve_group
from skyfleet.task.problems import TaskError
from skyfleet.task.resolve import resolve
from skyfleet.task.schema import task_schema
from tests.beds.cli import SKYFLEET, clean_environment
from tests.beds.engines import REPOSITORY

CORPUS = REPOSITORY.parent / "shared/corpus"

pytestmark = pytest.mark.skipif(not CORPUS.exists(), reason="the corpus is not beside this checkout")


@pytest.mark.parametrize("checker", ["check-tasks", pytest.param("check-offers", marks=pytest.mark.long)])
def test_we_agree_with_skypilot(checker, tmp_path):
    environment = clean_environment() | {
        "PATH": f"{Path(SKYFLEET).parent}:{os.defpath}",
        "HOME": str(tmp_path),
    }
    done = subprocess.run([sys.executable, CORPUS / checker], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_valid_file_passes_the_schema_and_survives_a_dump():
    schema, checked = jsonschema.Draft202012Validator(task_schema()), 0
    for path in CORPUS.glob("tasks/*"):
        try:
            documents = read_documents(path)
            group = resolve_group(documents, name=path.name)
        except TaskError:
            continue
        checked += 1
        assert [
            error.json_path for document in documents for error in schema.iter_errors(document.data)
        ] == [], path.name
        for resolved in group.tasks:
            assert (
                resolve(Document("dump", resolved.task.as_written(reveal_secrets=True))).task == resolved.task
            ), path.name
    assert checked > 200
