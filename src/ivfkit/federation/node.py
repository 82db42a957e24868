"""A clinic's side of a run. Every reply is journaled before it is sent."""

import hmac
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.federation.credentials import KEY_FILE
from ivfkit.federation.journal import Journal
from ivfkit.federation.privacy.participant_sets import ParticipantSetGuard
from ivfkit.federation.protocol import END_STEP, HANDSHAKE_STEP, AggregatingTask, NodeTask
from ivfkit.federation.transport import messages
from ivfkit.federation.transport.client import connect_node
from ivfkit.federation.transport.secure_aggregation import MaskingClient


def run_node(directory: Path, task: NodeTask, timeout: float) -> Path:
    """Serve `task` until the run ends, and return the journal's path. `timeout` is in seconds."""
    masking_client = None
    if isinstance(task, AggregatingTask):
        masking_client = MaskingClient(task, ParticipantSetGuard(directory, task))
    with connect_node(directory, timeout) as connection:
        journal, has_handshake = Journal(directory), False
        # The HMAC shows the coordinator only whether the data changed across a reconnect.
        data_hmac = hmac.digest((directory / KEY_FILE).read_bytes(), task.digest, "sha256")
        handshake = vars(task.handshake) | {"seal": data_hmac[:8].hex()}
        while True:
            message, failure, sums = connection.receive_message(), "", None
            try:
                if not messages.is_aggregation_stage(message):
                    request = messages.read_query(message)
                    if (step := request.step) == END_STEP:
                        body, failure = dict[str, object](), str(request.parameters["failure"])
                    else:
                        body = handshake if step == HANDSHAKE_STEP else task.answer_query(request)
                    has_handshake |= step == HANDSHAKE_STEP
                    reply = messages.create_reply(message, body)
                elif not has_handshake:  # the coordinator has not noticed that this node restarted
                    step, reply = "restarted", messages.create_error_reply(message, None)
                elif masking_client is None:
                    raise InputError(f"The coordinator requested sums in {task.handshake.job}.")
                else:
                    step, sums, reply = masking_client.run_stage(message)
            except InputError as error:
                step, failure = "refusal", str(error)
                reply = messages.create_error_reply(message, failure)
            journal.append_entry(step, messages.get_records(reply), sums)
            connection.send_reply(reply)
            if failure:
                raise InputError(failure)
            if step == END_STEP:
                return journal.file
