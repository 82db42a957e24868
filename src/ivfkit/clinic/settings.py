"""Laboratory and per-user settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.fields import STORED_EMBRYO, normalize_key, validate_text
from ivfkit.clinic.store import Clinic, Transaction
from ivfkit.io.json_encoding import to_json
from ivfkit.ranking.policy import BUILT_IN_POLICIES, Policy, load_policy, parse_policy

MAX_POLICY_LENGTH = 100_000


@dataclass(frozen=True)
class LabSettings:
    """`policy` is a built-in ranking policy's name, or the TOML text of a custom one.

    `scale` lists custom grade labels, best first; empty means Gardner grades.
    """

    policy: str = BUILT_IN_POLICIES[0]
    scale: tuple[str, ...] = ()

    def load_ranking_policy(self) -> Policy:
        return (
            load_policy(self.policy)
            if self.policy in BUILT_IN_POLICIES
            else parse_policy(self.policy, "own")
        )


def read_settings(tx: Transaction) -> LabSettings:
    return msgspec.json.decode(tx.get_setting("preferences") or "{}", type=LabSettings)


def get_settings(clinic: Clinic, actor: Actor) -> LabSettings:
    with clinic.begin_read(actor) as tx:
        return read_settings(tx)


def update_settings(
    clinic: Clinic, actor: Actor, *, policy: str, scale: Sequence[str] = ()
) -> None:
    """Store `policy` and `scale`. A stored ranking is kept until its cohort next changes."""
    with clinic.begin_write(actor, Permission.MODELS) as tx:
        new = LabSettings(
            validate_text("policy", policy, MAX_POLICY_LENGTH),
            tuple(validate_text("scale", s) for s in scale),
        )
        if len(set(map(normalize_key, new.scale))) < len(new.scale):
            raise InvalidFields({"scale": "has a label twice."})
        required = [c.name for c in new.load_ranking_policy().get_table_columns() if c.must_exist]
        if missing := [name for name in required if name not in STORED_EMBRYO]:
            raise InvalidFields(
                {"policy": f"needs {', '.join(missing)}, which the records do not hold."}
            )
        tx.write_audit("set preferences", changes={"preferences": (read_settings(tx), new)})
        tx.set_setting("preferences", to_json(new).decode())


def get_blind_grading(clinic: Clinic, actor: Actor) -> bool:
    """Return whether `actor` has chosen to grade before seeing the model's proposal."""
    with clinic.begin_read(actor) as tx:
        return (
            actor.has_permission(Permission.REVIEW)
            and tx.get_setting(f"grade first {actor.id}") == "True"
        )


def set_blind_grading(clinic: Clinic, actor: Actor, enabled: bool) -> None:
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        tx.set_setting(f"grade first {actor.id}", str(enabled))
        tx.write_audit("set grade-first", f"user {actor.id}", changes={"on": enabled})
