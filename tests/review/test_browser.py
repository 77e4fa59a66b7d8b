"""The page in Chromium, against `ccm-gpu review` on loopback."""

import secrets
import shutil
import subprocess
import sys
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from ccm_gpu import Review
from ccm_gpu.review.answers import saved_answers
from ccm_gpu.review.server import create_app

PATIENCE = 60_000  # milliseconds; a wait ends as soon as the page is ready
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def tab(browser):
    """Opens tabs. A script's error, or a request to any other place, fails the test."""
    context, faults = browser.new_context(viewport={"width": 1400, "height": 900}), []
    context.set_default_timeout(PATIENCE)
    context.on("weberror", lambda event: faults.append(event.error))
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))

    def open_tab(address):
        page = context.new_page()
        page.goto(address)
        expect(page.locator(".card.current img")).to_be_visible()
        return page

    yield open_tab
    context.close()
    assert not faults


@pytest.fixture
def served():
    """Serves a RUN from this process, which is quicker than starting the command."""
    servers = []

    def serve(run):
        token = secrets.token_urlsafe()
        servers.append(make_server("127.0.0.1", 0, create_app(Review(run), token), threaded=True))
        Thread(target=servers[-1].serve_forever, args=[0.02], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].port}/?token={token}"

    yield serve
    for server in servers:
        server.shutdown()


def press(page, *keys):
    """Press each key, or type what follows a colon, and wait until the page has caught up."""
    for key in keys:
        page.keyboard.type(key[1:]) if key.startswith(":") else page.keyboard.press(key)
        page.wait_for_selector("body:not(.learning)")


def given(run, target="part"):
    return saved_answers(run).given[target]


def test_a_killed_server_loses_no_confirmed_answer_and_confirms_no_other(tab, served, audits):
    run, command = audits.messy(pictures=True), [sys.executable, "-m", "ccm_gpu", "review", audits.run]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:") and len(address.partition("?token=")[2]) > 30
            page = tab(address)
            for key in "Enter", "k":
                page.keyboard.press(key)
            expect(page.locator(".card.settled")).to_have_count(2)
        finally:
            server.kill()
    press(page, "x")
    expect(page.locator("#trouble")).to_contain_text("Not saved. The server has stopped.")
    expect(page.locator(".card.settled")).to_have_count(2)
    assert given(run) == {audits.path(0): "chest", audits.path(1): "knee"} and not saved_answers(run).excluded

    page = tab(served(run) + "#view=answered")
    expect(page.locator(".caption")).to_have_text(["knee✓kept", "hand✓chest"])


def test_a_whole_review_by_keyboard(tab, served, audits):
    run, path = audits.messy(pictures=True), audits.path
    page = tab(served(run))
    expect(page.locator("#estimate")).to_contain_text("about 2 wrong labels left")
    press(page, "c", ":left foot", "Enter", "1")
    assert given(run) == {path(0): "left foot", path(1): "hand"}
    press(page, "u", "u", "Enter")
    assert given(run) == {path(0): "chest"}

    press(page, "g", ":without", "Enter", "Control+a", "Enter")
    assert given(run) == {path(0): "chest", path(2): "knee", path(4): "hand"}
    expect(page.locator("#empty")).to_have_text("This list is empty.")
    press(page, "u")  # comes back to the screen that it had left
    expect(page.locator(".card:not(.settled)")).to_have_count(2)

    press(page, "g", ":other mod", "Enter", "x", "m", "Enter", "Enter")
    assert saved_answers(run).excluded == {path(12)} and saved_answers(run).new_names["part"] == {"thorax": "chest"}
    expect(page.locator(".alike")).to_have_count(0)
    press(page, "g", ":excluded", "Enter", "r")
    assert not saved_answers(run).excluded

    press(page, "g", ":knee", "Enter", "ArrowDown", "Shift+ArrowRight", "Shift+ArrowRight", "k")
    assert [*given(run).values()] == ["chest", "knee", "knee", "knee"]
    press(page, "g", ":tags", "Enter", "g", ":without", "Enter", "c", ":tr", "Tab", ":bone", "Enter")
    assert given(run, "tags") == {path(0): "bone|trunk"}


def test_zoom_window_and_the_nearest_images(tab, served, audits):
    page = tab(served(audits.messy(pictures=True)))
    page.wait_for_function("() => viewer.pixels")
    expect(page.locator("#nearest img")).to_have_count(6)
    assert set(page.locator("#nearest .name").all_inner_texts()) <= {"chest", "thorax"}

    def grey_near_the_right():
        return page.evaluate("""() => { const canvas = document.getElementById("picture");
            return canvas.getContext("2d").getImageData(canvas.width * 0.75, canvas.height / 2, 1, 1).data[0] }""")

    # The picture is a ramp from white to black, across the whole width.
    assert grey_near_the_right() == pytest.approx(255 * 0.25, abs=4)
    press(page, ",", ",", ",")
    assert grey_near_the_right() == pytest.approx(255 * (0.5 - 0.25 / 0.76), abs=4)
    press(page, "0", "[")
    assert grey_near_the_right() == pytest.approx(255 * 0.29, abs=4)
    press(page, "0", "+", "i")
    assert grey_near_the_right() == pytest.approx(255 * (0.5 + 0.25 / 1.4), abs=4)


def test_a_second_tab_a_reload_and_a_repeated_audit(tab, served, audits):
    run, path = audits.messy(pictures=True), audits.path
    address = served(run)
    first, second = tab(address), tab(address)
    press(first, "Enter")
    expect(second.locator(".card.settled .caption")).to_have_text("hand✓chest")
    second.close()

    first.evaluate("() => { page.poll = () => {} }")  # the key must come before the page has heard of the audit
    audits.messy(range(69, 1, -1), pictures=True)  # other rows, and without the image that the page is on
    first.keyboard.press("k")
    expect(first.locator("#lists")).to_contain_text("1 earlier answer")
    expect(first.locator("#trouble")).to_contain_text("Not saved. This image is not in the audit")
    assert given(run) == {path(0): "chest"}
    press(first, "g", ":without", "Enter", "Enter")
    first.reload()
    expect(first.locator("#title")).to_have_text("Without a label1")
    assert given(run).items() & {(path(2), "knee"), (path(4), "hand")}


def test_markup_stays_text_and_a_narrow_window_holds_everything(tab, served, audits):
    markup = "<img src=x onerror=alert(1)>&amp;\"'" + "long" * 20
    audits.path = lambda number: str(audits.folder / "images" / f"{markup}\udce9{number}")
    run = audits.messy(pictures=True, names=[markup, "__proto__", "胸部"])
    page = tab(served(run))
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".current .caption .name")).to_have_text(["__proto__", markup])
    page.click("#look")
    expect(page.locator("#path")).to_contain_text(markup + "\\udce90")
    page.click("#accept")
    page.click("#enlarge")
    page.click("#menu")
    page.get_by_role("button", name="Answered").click()
    expect(page.locator(".caption .done.name")).to_have_text(markup)
    assert given(run) == {audits.path(0): markup} and not page.locator("img[src=x]").count()
    assert page.evaluate("""() => [...document.querySelectorAll("button, .card")].every((node) =>
        node.getBoundingClientRect().right <= innerWidth) && document.body.scrollWidth <= innerWidth""")
