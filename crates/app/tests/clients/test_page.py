"""The chat page, in Chromium."""

import json
import shutil

from conftest import KEY, MODEL, STORY
from playwright.sync_api import expect, sync_playwright

MARKUP = '<img src="/x" onerror="document.title = 1"><b>é</b>'


def test_the_page_streams_stops_and_keeps_text_as_text(server):
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, urls, errors = browser.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        expect(page.locator("#model")).to_have_text(MODEL)
        expect(page.locator("#ranks li")).to_contain_text(["rank 0", "rank 1"])

        cancelled = server.metric("sequences_cancelled_total")
        page.fill("#text", STORY[0]["content"])
        page.press("#text", "Enter")
        expect(page.locator(".note")).to_contain_text("a second")
        page.click("#stop")
        expect(page.locator(".note")).to_contain_text("stopped")
        server.wait_for("sequences_cancelled_total", cancelled + 1)
        said = page.locator(".text").text_content()

        # A schema makes the model write markup.
        def with_schema(route):
            body = route.request.post_data_json
            assert body["messages"][1] == {"role": "assistant", "content": said}
            body["response_format"] = {
                "type": "json_schema",
                "schema": {"const": MARKUP},
            }
            route.continue_(post_data=json.dumps(body))

        page.route("**/chat/completions", with_schema)
        page.fill("#text", MARKUP)
        page.click("#send")
        expect(page.locator(".text").last).to_have_text(
            json.dumps(MARKUP, ensure_ascii=False)
        )
        assert said and page.locator("main img, main b").count() == 0
        assert not errors and all(url.startswith(server.url) for url in urls)
