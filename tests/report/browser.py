"""Opening a report in headless Chromium, and asking what it made of it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# A report may run no script, so it is measured from a page that frames it.
_MEASURE = """
const measure = (frame) => {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  const within = (a, b) => a.left >= b.left && a.right <= b.right
    && a.top >= b.top && a.bottom <= b.bottom;
  const labels = all("svg text");
  const collides = (a) => labels.some((b) => a !== b && overlap(box(a), box(b)));
  return {
    tags: [...new Set(all("*").map((element) => element.localName))].sort(),
    attributes: [...new Set(all("*").flatMap((element) => element.getAttributeNames()))].sort(),
    verdict: page.querySelector("h1").textContent,
    quotes: all("dd").map((element) => element.textContent),
    background: frame.contentWindow.getComputedStyle(page.body).backgroundColor,
    too_wide: page.documentElement.scrollWidth > frame.clientWidth,
    illegible: labels.filter((a) => collides(a) || !within(box(a), box(a.closest("svg"))))
      .map((label) => label.textContent),
  };
};
onload = () => {
  const measures = [...document.querySelectorAll("iframe")].map(measure);
  document.querySelector("output").textContent = JSON.stringify(measures);
};
"""


def measure(pages: list[str], directory: Path, *, width: int = 1000, dark: bool = False) -> list:
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(p)}"></iframe>' for p in pages)
    harness = directory / "harness.html"
    script = f"<script>{_MEASURE}</script>"
    harness.write_text(f'<meta charset="utf-8"><output></output>{frames}{script}', "utf-8")
    argv = [CHROMIUM, *_FLAGS, f"--user-data-dir={directory / 'profile'}", "--dump-dom"]
    argv += [f"--blink-settings=preferredColorScheme={0 if dark else 1}"]
    argv += ["--no-sandbox"] if os.geteuid() == 0 else []
    done = subprocess.run(
        [*argv, harness.as_uri()], capture_output=True, encoding="utf-8", timeout=90, check=True
    )
    return json.loads(html.unescape(re.search("<output>(.*?)</output>", done.stdout)[1]))
