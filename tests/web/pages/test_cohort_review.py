"""The cohort and embryo pages in Chromium."""

import re
from datetime import date, timedelta

import av
import numpy as np
from playwright.sync_api import expect

import ivfkit
from ivfkit.clinic import settings
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import cohorts, review
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording


def load_embryos(workbench, cycle_id=1):
    return {e.embryo: e for e in cohorts.get_cohort(workbench.clinic, SYSTEM, cycle_id).embryos}


def get_card_labels(page):
    return page.locator(".card h2").all_inner_texts()


def locate_card(page, label):
    return page.get_by_role("article", name=f"Embryo {label}", exact=True)


def create_analysed_cycle(workbench, files, **options):
    cycle = workbench.add_cycle()
    uploads.add_upload(workbench.clinic, SYSTEM, cycle.id, files, uploads.UploadOptions(**options))
    workbench.wait_for_jobs()
    return cycle


def test_workflow_from_new_patient_to_transfer_report(workbench, open_page, data):
    directory = data / "blastocysts" / "stork-a"
    page = open_page(workbench, "embryologist")
    page.get_by_role("link", name="New patient").click()
    page.get_by_label("Patient number", exact=True).fill("A-1042")
    page.get_by_label("Full name").fill("Zoë Müller")
    page.get_by_label("Date of birth", exact=True).fill(f"{date.today().year - 34}-04-23")
    page.check_layout("patients")
    page.get_by_role("button", name="Add patient").click()
    page.get_by_label("Date of retrieval").fill(str(date.today() - timedelta(5)))
    page.check_layout("patient")
    page.get_by_role("button", name="Add cycle").click()
    expect(page.locator("h1")).to_have_text("No embryos yet")
    page.wait_for_load_state()
    page.check_layout("cohort-empty")

    page.get_by_label("Choose files").set_input_files(sorted(directory.glob("*.jpg")))
    expect(page.locator(".card")).to_have_count(10)
    assert get_card_labels(page) == [row.embryo for row in ivfkit.rank(directory)]
    assert {e.grade for e in load_embryos(workbench).values()} == {None}
    page.wait_for_load_state("networkidle")
    page.check_layout("cohort")
    page.keyboard.press("o")
    expect(page.locator(".overlay").first).to_be_visible()
    page.keyboard.press("z")
    page.check_layout("cohort-compact")
    page.keyboard.press("z")

    # One key confirms, and the next embryo is corrected without waiting for the server.
    first, second, third = get_card_labels(page)[:3]
    displayed = locate_card(page, first).get_by_label("Grade").input_value()
    for key in ("Enter", "5", "c", "b", "Enter", "g", *"MOR", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("✓ Confirmed")).to_have_count(3)
    assert [load_embryos(workbench)[name].grade for name in (first, second, third)] == [
        displayed,
        "5CB",
        "MOR",
    ]
    locate_card(page, second).focus()
    page.keyboard.press("t")
    page.keyboard.press("Enter")
    expect(locate_card(page, second)).to_contain_text("Confirmed 5CC")

    locate_card(page, third).get_by_text("Put first…").click()
    page.check_layout("override")
    locate_card(page, third).get_by_role("button", name="The patient's wish").click()
    expect(page.locator("h1")).to_have_text(f"Put first: {third}")
    order = get_card_labels(page)
    page.reload()
    assert get_card_labels(page) == order
    page.mouse.wheel(0, 2000)
    for identifier in ("Zoë Müller", "A-1042"):
        expect(page.get_by_text(identifier)).to_be_in_viewport()

    page.get_by_role("link", name="History").click()
    expect(page.get_by_text("Override: The patient's wish")).to_be_visible()
    page.check_layout("history")
    page.get_by_role("button", name="Analyse again").click()
    page.wait_for_url("**/cycles/1")
    workbench.wait_for_jobs()
    assert load_embryos(workbench)[second].grade == "5CC"

    page.get_by_role("link", name="Transfers").click()
    page.get_by_label(second).check()
    page.get_by_label("Embryo stage").select_option("blastocyst")
    page.check_layout("transfer-new")
    page.get_by_role("button", name="Record transfer").click()
    with page.expect_download() as report:
        page.get_by_role("link", name="Transfer report").click()
    assert report.value.path().read_bytes().startswith(b"%PDF")
    page.check_layout("transfers")
    page.keyboard.press("w")
    expect(page.get_by_role("row", name="Zoë Müller")).to_contain_text("Transfer")
    page.wait_for_load_state()
    page.check_layout("worklist")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.wait_for_url("**/cycles/1")


def test_blind_grading_hides_proposals_and_concurrent_edit_conflicts(workbench, open_page, stills):
    create_analysed_cycle(workbench, stills)
    page, other = open_page(workbench, "embryologist"), open_page(workbench, "director")
    page.goto("/cycles/1")
    page.get_by_role("button", name="Grade-first").click()
    expect(page.get_by_text("Your grade first")).to_have_count(3)
    assert get_card_labels(page) == ["E1", "E2", "E3"]
    assert page.locator(".rank").count() == 0
    page.check_layout("grade-first")
    assert not any(
        e.proposal.graded.reason in page.content() for e in load_embryos(workbench).values()
    )

    other.goto("/cycles/1")
    locate_card(other, "E1").focus()
    other.keyboard.type("2")
    locate_card(page, "E1").focus()
    page.keyboard.type("4ab\n")
    expect(locate_card(page, "E1")).to_contain_text("Confirmed 4AB")
    other.keyboard.press("Enter")
    expect(locate_card(other, "E1")).to_contain_text("Someone else changed this record")
    expect(locate_card(other, "E1")).to_contain_text("Confirmed 4AB")
    other.check_layout("conflict")
    (entry,) = review.list_confirmations(workbench.clinic, SYSTEM, load_embryos(workbench)["E1"].id)
    assert entry.value == "4AB"
    assert entry.blind is True
    assert entry.by == "embryologist"

    page.keyboard.type("3bb\nx")
    expect(page.locator("h1")).to_have_text("Proposed first: E1")
    assert [load_embryos(workbench)[name].grade for name in ("E2", "E3")] == ["3BB", None]
    assert not settings.get_blind_grading(workbench.clinic, workbench.users["director"].actor)


def test_unsaved_input_survives_refresh_and_keeps_its_version(workbench, open_page, stills):
    create_analysed_cycle(workbench, stills)
    page, embryo = open_page(workbench, "embryologist"), load_embryos(workbench)["E2"]
    page.goto("/cycles/1")
    locate_card(page, "E2").focus()
    page.keyboard.type("6cc")
    review.confirm_values(workbench.clinic, SYSTEM, embryo.id, embryo.version, {"grade": "3AB"})
    locate_card(page, "E1").focus()
    page.keyboard.type("4aa\n")
    expect(locate_card(page, "E1")).to_contain_text("Confirmed 4AA")
    expect(locate_card(page, "E2").get_by_label("Grade")).to_have_value("6CC")
    locate_card(page, "E2").get_by_role("button", name="Save").click()
    expect(locate_card(page, "E2")).to_contain_text("You had entered: Grade 6CC")
    assert load_embryos(workbench)["E2"].grade == "3AB"

    # G selects the value, and the selection must survive a page refresh.
    locate_card(page, "E1").focus()
    page.keyboard.press("g")
    page.evaluate("import('/static/page.js').then((page) => page.refreshPage())")
    page.keyboard.type("MOR")
    assert locate_card(page, "E1").get_by_label("Grade").input_value() == "MOR"


def test_unsaved_grade_stays_linked_to_its_original_image(workbench, open_page, stills):
    create_analysed_cycle(workbench, stills[:2])
    page = open_page(workbench, "embryologist")
    page.goto("/cycles/1")
    locate_card(page, "E2").focus()
    page.keyboard.type("6cc")
    uploads.add_upload(workbench.clinic, SYSTEM, 1, [("E2.png", stills[0][1])])
    workbench.wait_for_jobs()
    locate_card(page, "E1").focus()
    page.keyboard.type("4aa\n")
    expect(locate_card(page, "E1")).to_contain_text("Confirmed 4AA")
    locate_card(page, "E2").get_by_role("button", name="Confirm").click()
    expect(locate_card(page, "E2")).to_contain_text("earlier image ✓ 6CC")


def test_keyboard_scrubs_recording_and_sets_events(workbench, open_page, data):
    directory, page = data / "timelapse" / "stork-v", open_page(workbench, "embryologist")
    hours = [float(file.name.split("_")[2]) for file in sorted(directory.glob("*.jpg"))]
    page.goto(f"/cycles/{workbench.add_cycle().id}")
    page.get_by_label("Choose a folder").set_input_files(directory)
    expect(page.get_by_label("Hour")).to_be_visible()
    page.keyboard.type("<" * 6 + "..")
    expect(page.locator(".frame-label")).to_have_text(f"{hours[2]} h")
    page.check_layout("cohort-recording")

    page.keyboard.press("v")
    expect(page.locator("h1")).to_contain_text("Embryo")
    expect(page.get_by_label("Hour")).to_be_visible()
    page.locator("#item-tSB").focus()
    for key in ["Shift+ArrowLeft"] * 6 + ["ArrowRight"] * 3:
        page.keyboard.press(key)
    expect(page.locator(".frame-label")).to_have_text(f"{hours[3]} h")
    assert page.locator(".frame").evaluate("img => img.naturalWidth") == 800
    page.keyboard.press("s")
    expect(page.locator("#item-tSB")).to_contain_text(f"✓ {hours[3]}")
    page.check_layout("embryo-recording")
    page.locator("#item-tB").focus()
    page.keyboard.type("g50\n")
    expect(page.locator("#item-tB")).to_contain_text("is before tSB")
    (embryo,) = load_embryos(workbench).values()
    assert embryo.events == {"tSB": hours[3]}


def test_scrubbing_video_displays_the_matching_frame(workbench, open_page, tmp_path):
    frames = list(render_recording(sample_development(np.random.default_rng(0)), range(20, 44), 0))
    with av.open(str(video := tmp_path / "W1.mp4"), "w") as file:
        stream = file.add_stream("mpeg4", 10, {"g": "8", "bf": "2", "qmax": "2"})
        stream.cctx.width = stream.cctx.height = len(frames[0])
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        file.mux(stream.encode())
    create_analysed_cycle(workbench, [(video.name, video.read_bytes())], interval=60, start=20)
    page = open_page(workbench, "embryologist")
    page.goto("/embryos/1")
    page.get_by_label("Hour").press("End")
    page.get_by_label("Hour").blur()
    read_pixels_script = """(img) => img.decode().then(() => {
        const context = new OffscreenCanvas(img.naturalWidth, img.naturalHeight).getContext("2d");
        context.drawImage(img, 0, 0);
        const {data} = context.getImageData(0, 0, img.naturalWidth, img.naturalHeight);
        return data.filter((_, index) => index % 4 === 0).join();
    })"""
    for key, hour in (("ArrowLeft", 42), ("Shift+ArrowLeft", 32), ("ArrowRight", 33)):
        page.keyboard.press(key)
        expect(page.locator(".frame-label")).to_have_text(f"{hour}.0 h")
        displayed = np.array(page.locator(".frame").evaluate(read_pixels_script).split(","), int)
        assert (
            np.argmin([np.abs(displayed - frame.ravel()).mean() for frame in frames]) == hour - 20
        )
    page.check_layout("embryo-video")


def test_focal_planes_are_scrubbed_and_pgt_result_updates_ranking(workbench, open_page, data):
    files = sorted((data / "blastocysts" / "stork").rglob("*.jpg"))[:14]
    create_analysed_cycle(workbench, [(file.name, file.read_bytes()) for file in files])
    page = open_page(workbench, "embryologist")
    page.goto("/cycles/1")
    first, second = get_card_labels(page)
    page.keyboard.press("v")
    expect(page.get_by_label("Focus")).to_be_visible()
    page.check_layout("embryo")
    for _ in range(7):
        page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".frame-label")).to_have_text("plane 2 of 7")
    page.locator("[name=pgt]").select_option("aneuploid")
    page.get_by_role("button", name="Save details").click()
    expect(page.locator(".heading")).to_contain_text("PGT aneuploid")
    page.keyboard.press("v")
    expect(locate_card(page, first)).to_contain_text("Ineligible")
    assert get_card_labels(page) == [second, first]


def test_dropped_duplicate_of_another_patients_image_is_rejected(workbench, open_page, stills):
    create_analysed_cycle(workbench, stills)
    page = open_page(workbench, "embryologist")
    page.goto(f"/cycles/{workbench.add_cycle('P2', 'Ida Berg').id}")
    drop_script = """([name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(drop_script, ["mine.png", list(stills[0][1])])
    expect(page.locator("#upload")).to_contain_text(re.compile("mine.png is already on another"))
    page.check_layout("wrong-patient")
    page.evaluate(drop_script, ["notes.txt", list(b"no image")])
    expect(page.get_by_text("Analysis failed")).to_be_visible()
    assert str(workbench.clinic.directory) not in page.content()
    page.check_layout("failed")
    assert load_embryos(workbench, 2) == {}


def test_numbered_frames_form_one_removable_embryo(workbench, open_page, stills):
    cycle = create_analysed_cycle(workbench, [(f"frame{n}.png", stills[0][1]) for n in (1, 2)])
    page = open_page(workbench, "embryologist")
    page.goto(f"/cycles/{cycle.id}")
    expect(page.get_by_text("are frames of one embryo").first).to_be_visible()
    page.goto(f"/embryos/{load_embryos(workbench)['frame2'].id}")
    page.get_by_text("Entered in error?").click()
    page.locator("#corrections").get_by_label("Reason").fill("Not hers")
    page.check_layout("remove-embryo")
    page.get_by_role("button", name="Remove embryo").click()
    expect(page.locator("h1")).to_have_text("No embryos yet")
    page.goto(f"/cycles/{cycle.id}/history")
    expect(page.get_by_text("frame2 removed")).to_be_visible()
