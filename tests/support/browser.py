"""Headless Chromium from PATH, driven by Playwright."""

import asyncio
import contextlib
import os
import shutil

import pytest
from playwright.async_api import async_playwright

from tests.support import debian

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def _find():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def install():
    debian.ensure("Chromium", ["chromium", "fonts-dejavu-core"], _find)


@contextlib.asynccontextmanager
async def chromium():
    """Where Chromium cannot be had the test is skipped, except in CI."""
    try:
        await asyncio.to_thread(install)
    except debian.Unavailable as reason:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(reason))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=_find(), args=_QUIET)
        try:
            yield browser
        finally:
            await browser.close()
