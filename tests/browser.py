"""Opening a page in headless Chromium."""

import html
import json
import os
import re
import subprocess
from types import SimpleNamespace

# Runs in a wrapper page, since the pages themselves allow no script.
PROBE = """
const frame = document.querySelector("iframe");
frame.onload = () => {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: [...new Set(all("*").map((element) => element.localName))],
    images: all("img").length,
    broken_images: all("img").filter((image) => !image.naturalWidth).length,
    images_without_alt: all("img").filter((image) => !image.alt).length,
    outside: all("[src], link[href]").map((e) => e.src || e.href).filter((to) => !to.startsWith("data:")),
    requests: frame.contentWindow.performance.getEntriesByType("resource").map((entry) => entry.name),
    links: all("a[href]").map((link) => link.getAttribute("href")),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
};
"""


class Browser:
    def __init__(self, program, folder):
        self.program, self.folder = program, folder

    def run(self, *arguments):
        quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
        quiet += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--enable-logging=stderr"]
        flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-sync", *quiet]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = [self.program, *flags, f"--user-data-dir={self.folder / 'profile'}", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=180)

    def open(self, page, width=1100):
        """What Chromium makes of a page: the fields of PROBE, and the lines of its `console`."""
        wrapper = self.folder / "wrapper.html"
        wrapper.write_text(
            f'<meta charset="utf-8"><pre></pre><iframe width="{width}" height="800"></iframe>'
            f"<script>{PROBE} frame.src = {json.dumps(page.resolve().as_uri())};</script>",
            encoding="utf-8",
        )
        done = self.run("--allow-file-access-from-files", "--dump-dom", wrapper.as_uri())
        probed = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout, re.S)[1]))
        return SimpleNamespace(**probed, console=re.findall(r":CONSOLE\b.*", done.stderr))

    def open_sound(self, page, width=1100):
        """Open a page that must need no network, raise no error, show every image and fit its width."""
        seen = self.open(page, width)
        assert (seen.outside, seen.requests, seen.console) == ([], [], [])
        assert (seen.broken_images, seen.images_without_alt, seen.overflows) == (0, 0, False)
        assert "script" not in seen.tags
        return seen

    def printed_pages(self, page):
        """Print a page to PDF, and count the sheets."""
        pdf = self.folder / "printed.pdf"
        self.run("--no-pdf-header-footer", f"--print-to-pdf={pdf}", page.resolve().as_uri())
        return len(re.findall(rb"/Type\s*/Page\b", pdf.read_bytes()))
