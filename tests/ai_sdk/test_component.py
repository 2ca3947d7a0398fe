"""The component in the docs, while its server is away."""

import pytest

from midturn.testing import Pause
from tests.ai_sdk.support import chatting

pytestmark = pytest.mark.npm


async def test_stop_stays_on_the_page_while_the_server_is_away(node, store):
    async with chatting(store, ["One", Pause()]) as server:
        await node.open(server.url)
        await node("""
            globalThis.page = mount({chat, cancel, decide});
            await page.shows("Run");
            page.click("Run");
            await page.shows("Run the analysisOneStop")""")
    await node("""
        await until(chat, () => chat.status === "error");
        page.unmount();
        // A new page's first render is of this state. It must not try to resume.
        chat.resumeStream = async () => {};
        page = mount({chat, cancel, decide});
        await page.shows("Run the analysisOneStop");
        page.unmount()""")
