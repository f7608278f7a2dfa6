from retinacast.reporting.pages import ResultSource, render


def test_the_browser_notices_a_page_that_reaches_out_or_fails(browser, tmp_path):
    page = tmp_path / "faulty.html"
    page.write_text('<img src="absent.png"><p style="width: 3000px">wide</p><script>absent()</script>')
    seen = browser.open(page)
    assert seen.outside and seen.broken_images and seen.images_without_alt and seen.overflows
    assert "absent is not defined" in seen.console[0]


def test_a_page_says_when_its_data_is_simulated_or_its_model_sees_the_future():
    def page(**marks):
        return render(
            "base.html", title="<i>", provenance=ResultSource("<b>x</b>", "glim", "small", "none", **marks)
        )

    assert "Simulated data" in page(simulated=True) and "sees the future" in page(sees_future=True)
    assert "Trained on simulated data" in page(trained_on_simulated=True)
    assert not any(text in page() for text in ("imulated", "sees the future", "<b>x", "<i>"))
