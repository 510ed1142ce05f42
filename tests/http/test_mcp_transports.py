import anyio
from mcp import ClientSession
from mcp.client.sse import sse_client

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


def test_the_sdks_client_talks_over_server_sent_events(start, notes, tokens):
    api, token = start(notes), tokens("create")["token"]

    async def search():
        url, headers = str(api.base_url.join("/mcp/sse")), {"Authorization": f"Bearer {token}"}
        async with sse_client(url, headers) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (await session.call_tool("gardenSearch", {"query": "database locked"})).content[0].text

    assert "Set a busy timeout" in anyio.run(search)


def test_an_event_stream_needs_a_token_and_belongs_to_its_tenant(api, tokens):
    own, other = ({"Authorization": f"Bearer {tokens('create', '--tenant', name)['token']}"} for name in "ab")
    api.refused(401, "GET", "/mcp/sse")
    with api.stream("GET", "/mcp/sse", headers=own) as stream:
        lines = (line.removeprefix("data: ") for line in stream.iter_lines() if line.startswith("data: "))
        path = f"/mcp/{next(lines)}"
        api.refused(401, "POST", path, LIST)
        api.refused(404, "POST", path, LIST, headers=other)
        api.ok("POST", path, LIST, 202, headers=own)
        assert '"recall"' in next(lines)


def test_streamable_http_answers_at_the_streams_address_too(api):
    assert api.ok("POST", "/mcp/sse", LIST) == api.ok("POST", "/mcp", LIST)


def test_an_open_stream_does_not_hold_up_a_stop(serve):
    process, api = serve("--quiet")
    with api.stream("GET", "/mcp/sse") as stream:
        next(lines := stream.iter_lines())
        process.terminate()
        assert process.wait(15) == 0
        lines.close()
