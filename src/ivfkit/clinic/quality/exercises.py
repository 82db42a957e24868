"""Blind grading exercises: all users grade the same images, without names or proposals."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic import settings
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import embryos, exercises, not_removed, proposals, uploads, users
from ivfkit.clinic.db.schema import exercise_answers as answers
from ivfkit.clinic.db.schema import exercise_items as items
from ivfkit.clinic.errors import Conflict, Forbidden, InvalidFields
from ivfkit.clinic.fields import validate_text
from ivfkit.clinic.records.consistency import normalize_grade
from ivfkit.clinic.records.embryos import PROPOSAL_COLUMNS, build_proposal
from ivfkit.clinic.records.grade_parts import LEVELS, split_grade
from ivfkit.clinic.store import Clinic, Transaction
from ivfkit.domain.errors import InputError
from ivfkit.evidence.agreement.analysis import Agreement, rater_agreement

MAX_ITEMS = 200
MODEL_RATER = "(model)"


@dataclass(frozen=True)
class Exercise:
    """`answers` maps each item's id, in order, to the acting user's own grade so far."""

    id: int
    title: str
    closed: bool
    at: datetime
    by: str
    answers: Mapping[int, str | None]
    graders: int


def _load_exercise(tx: Transaction, id: int) -> Exercise:
    row = tx.get_row(exercises, id)
    user_answers = (answers.c.item_id == items.c.id) & (answers.c.user_id == tx.actor.id)
    answer_query = sa.select(items.c.id, answers.c.grade).outerjoin_from(
        items, answers, user_answers
    )
    graders = sa.select(sa.func.count(answers.c.user_id.distinct())).join_from(answers, items)
    in_exercise = items.c.exercise_id == id
    grades = dict(tx.connection.execute(answer_query.where(in_exercise).order_by(items.c.id)).all())
    return Exercise(
        **dict(row),
        answers=grades,
        graders=tx.connection.execute(graders.where(in_exercise)).scalar_one(),
    )


def start_exercise(
    clinic: Clinic, actor: Actor, title: str, size: int = 30, seed: int = 0
) -> Exercise:
    """Create an exercise of up to `size` embryos, sampled from the 2,000 latest proposals."""
    p = proposals.c
    with clinic.begin_write(actor, Permission.QUALITY) as tx:
        if not 2 <= size <= MAX_ITEMS:
            raise InvalidFields({"size": f"must be from 2 to {MAX_ITEMS}."})
        recent = (
            sa.select(p.embryo_id, p.id)
            .join_from(proposals, uploads)
            .join_from(proposals, embryos)
            .where(p.plain.is_not(None), ~uploads.c.withdrawn, not_removed)
        )
        rows = tx.connection.execute(recent.order_by(p.id.desc()).limit(2000)).all()
        pool = list(dict(reversed(rows)).values())
        if len(pool) < 2:
            raise Conflict("An exercise needs at least two analysed embryos. Upload some first.")
        id = tx.insert_row(exercises, title=validate_text("title", title))
        sample = random.Random(f"{seed} {id}").sample(pool, min(size, len(pool)))
        tx.execute_many(
            items.insert(), [{"exercise_id": id, "proposal_id": entry} for entry in sample]
        )
        tx.write_audit("start exercise", f"exercise {id}")
        return _load_exercise(tx, id)


def get_exercise(clinic: Clinic, actor: Actor, exercise_id: int) -> Exercise:
    with clinic.begin_read(actor, Permission.REVIEW) as tx:
        return _load_exercise(tx, exercise_id)


def list_exercises(clinic: Clinic, actor: Actor) -> tuple[Exercise, ...]:
    """Return the 20 newest exercises."""
    with clinic.begin_read(actor, Permission.REVIEW) as tx:
        newest = sa.select(exercises.c.id).order_by(exercises.c.id.desc()).limit(20)
        return tuple(_load_exercise(tx, id) for id in tx.connection.scalars(newest).all())


def get_item_image_path(clinic: Clinic, actor: Actor, item_id: int) -> Path:
    """Return the path of an item's JPEG crop. `item_id` does not identify a patient."""
    with clinic.begin_read(actor, Permission.REVIEW) as tx:
        return clinic.blobs.get_path(
            tx.get_row(proposals, tx.get_row(items, item_id)["proposal_id"])["plain"]
        )


def submit_answer(clinic: Clinic, actor: Actor, item_id: int, grade: str) -> None:
    """Store or replace the actor's `grade` for an open exercise; embryo records are untouched."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        if actor.id is None:
            raise Forbidden("Only someone with an account can take part.")
        if tx.get_row(exercises, tx.get_row(items, item_id)["exercise_id"], lock=True)["closed"]:
            raise Conflict("This exercise is closed.")
        grade = normalize_grade(validate_text("grade", grade), settings.read_settings(tx).scale)
        tx.delete_rows(answers, answers.c.item_id == item_id, answers.c.user_id == actor.id)
        tx.insert_row(answers, item_id=item_id, user_id=actor.id, grade=grade)


def close_exercise(clinic: Clinic, actor: Actor, exercise_id: int) -> None:
    with clinic.begin_write(actor, Permission.QUALITY) as tx:
        tx.get_row(exercises, exercise_id, lock=True)
        tx.update_row(exercises, exercise_id, closed=True)
        tx.write_audit("close exercise", f"exercise {exercise_id}")


def compute_exercise_results(
    clinic: Clinic, actor: Actor, exercise_id: int
) -> dict[str, Agreement]:
    """Return the agreement for each grade component; `against_mode` has each user's kappa."""
    in_exercise = items.c.exercise_id == exercise_id
    with clinic.begin_read(actor, Permission.QUALITY) as tx:
        if not tx.get_row(exercises, exercise_id)["closed"]:
            raise Conflict("Close the exercise first, so that the results cannot sway an answer.")
        item_query = sa.select(items.c.id.label("item"), *PROPOSAL_COLUMNS).join_from(
            items, proposals
        )
        proposed = {
            row["item"]: build_proposal(row).graded
            for row in tx.fetch_all(item_query.where(in_exercise).order_by(items.c.id))
        }
        grades = (
            sa.select(users.c.name, items.c.id, answers.c.grade)
            .select_from(answers)
            .join(items)
            .join(users)
        )
        scale = settings.read_settings(tx).scale
        graders: defaultdict[str, dict[int, dict[str, str]]] = defaultdict(dict)
        for name, item, grade in tx.connection.execute(
            grades.where(in_exercise).order_by(users.c.key)
        ):
            graders[name][item] = split_grade(grade, scale)
    model = [split_grade(graded, scale) for graded in proposed.values()]
    results = {}
    for part, levels in {**LEVELS, "grade": scale or None}.items():
        raters = {
            n: [user_answers.get(item, {}).get(part) for item in proposed]
            for n, user_answers in graders.items()
        }
        if agreement := _compute_agreement(raters, [entry.get(part) for entry in model], levels):
            results[part] = agreement
    if not results:
        raise Conflict("Too few answers were given to measure agreement.")
    return results


def _compute_agreement(
    raters: Mapping[str, list[str | None]], model: list[str | None], levels: Sequence[str] | None
) -> Agreement | None:
    columns: dict[str, Any] = {name: grades for name, grades in raters.items() if any(grades)}
    model_ratings: dict[str, Any] = {MODEL_RATER: model} if any(model) else {}
    try:
        return rater_agreement(columns, models=model_ratings, levels=levels)
    except InputError:  # too few people graded this part
        return None
