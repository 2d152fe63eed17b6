"""Uses the API through `rootnode_client`, which openapi-python-client makes from its document."""

import io
import os
import tarfile
from typing import TypeVar

from rootnode_client import AuthenticatedClient
from rootnode_client.api.cohorts import put_cohort
from rootnode_client.api.environments import (
    create_environment,
    list_environment_events,
    reset_environment,
)
from rootnode_client.api.work import download_work
from rootnode_client.models import (
    Cohort,
    CreateEnvironment,
    Environment,
    ErrorCode,
    EventType,
    Problem,
    StateCohort,
    Status,
)
from rootnode_client.types import File

T = TypeVar("T")


def expect(kind: type[T], answer: object) -> T:
    assert isinstance(answer, kind), answer
    return answer


def main() -> None:
    client = AuthenticatedClient(
        os.environ["ROOTNODE_URL"],
        token=os.environ["ROOTNODE_KEY"],
        auth_header_name="X-Provisioner-Key",
        prefix="",
        raise_on_unexpected_status=True,
    )
    order = CreateEnvironment(student_id="ada", template="kept")
    lab = expect(Environment, create_environment.sync(client=client, body=order))
    refusal = expect(Problem, create_environment.sync(client=client, body=order))
    assert refusal.code == ErrorCode.ENVIRONMENT_EXISTS

    fresh = expect(Environment, reset_environment.sync(lab.environment_id, client=client))
    assert fresh.status == Status.RUNNING and fresh.container_id != lab.container_id
    events = expect(list, list_environment_events.sync(lab.environment_id, client=client))
    assert EventType.WORK_SAVED in [event.event_type for event in events]

    roster = StateCohort(student_ids=["ada", "bo"], template="kept")
    cohort = expect(Cohort, put_cohort.sync("class", client=client, body=roster))
    assert [student.student_id for student in expect(list, cohort.students)] == ["ada", "bo"]

    archive = expect(File, download_work.sync("ada", "kept", client=client))
    with tarfile.open(fileobj=io.BytesIO(archive.payload.read())) as files:
        print(*files.getnames())


if __name__ == "__main__":
    main()
