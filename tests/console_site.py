"""One server for a whole file of console tests, and ways to read its pages as a browser without scripts reads them."""

import html
import re
import threading
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import httpx
import pytest
import uvicorn

import caselore
import caselore.files
from caselore.http.access import Gate
from caselore.http.app import create_app
from caselore.mcp.protocol import bind
from caselore.retain import tokens

EXAMPLES = Path(__file__).parents[1] / "examples"


class Site:
    """Stands in for a server's `Gate`, and passes everything on to that of the current test's database."""

    exposed = False

    def __init__(self, url):
        self.url, self.gate = url, None

    def __getattr__(self, name):
        return getattr(self.gate, name)

    def close(self):
        """Each test closes its own."""


@pytest.fixture(scope="module")
def shared_site():
    with bind("127.0.0.1", 0) as listener:
        site = Site(f"http://127.0.0.1:{listener.getsockname()[1]}")
        server = uvicorn.Server(uvicorn.Config(create_app(site), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield site
        server.should_exit = True
        thread.join()


@pytest.fixture
def site(shared_site, location):
    with closing(Gate(partial(caselore.open, location))) as shared_site.gate:
        yield shared_site


@pytest.fixture
def client(site):
    # Loading the certificates would take longer than most tests.
    with httpx.Client(base_url=site.url, timeout=60, trust_env=False, follow_redirects=True, verify=False) as client:
        yield client


@pytest.fixture
def own_client(api):
    """A client of a server of its own. One that has seen a second tenant slows the whole process until it stops."""
    api.follow_redirects = True
    return api


@cache
def _jobs_table():
    table = caselore.files.read(EXAMPLES / "jobs.csv", date="date", results=["cost", "days"])
    return table.schema, list(table)


@pytest.fixture
def jobs(lore):
    schema, records = _jobs_table()
    book = lore.casebook("jobs", schema)
    book.retain_many(records)
    return book


def page(client, name, book="jobs", **params):
    """A page, once every report on it is ready."""
    response = client.get(f"/console/{name}", params={"book": book, **params})
    assert response.status_code != 202 or response.headers["refresh"]
    while "refresh" in response.headers:
        response = client.get(response.url)
    return response


def post(client, action, case_id, **form):
    return client.post(f"/console/{action}", params={"book": "jobs", "id": case_id}, data=form)


def form_for(response, action, nth=0):
    """A function that sends a page's form as a browser would, with its address and hidden fields."""
    pattern = rf'<form [^>]*method="post" action="(/console/{action}\?[^"]*)"(.*?)</form>'
    address, body = re.findall(pattern, response.text, re.DOTALL)[nth]
    hidden = re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', body)
    fields = {html.unescape(name): html.unescape(value) for name, value in hidden}
    return lambda client, **typed: client.post(html.unescape(address), data=fields | typed)


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text.replace("<wbr>", ""))).split())


def link(response, label):
    found = re.search(rf'href="([^"]*)"[^>]*>{re.escape(label)}<', response.text)
    return found and html.unescape(found[1])


def listed(client, response):
    """The ids on this page and all that follow it."""
    assert response.status_code == 200
    ids = re.findall(r'class="id soft">([^<]*)', response.text)
    return ids + listed(client, client.get(following)) if (following := link(response, "Next page")) else ids


def sign_in(client, lore, tenant="default", may_write=True, **params):
    token, text = tokens.create(lore._store, tenant, may_write=may_write)
    return token, client.post("/console/sign-in", params=params, data={"token": text}, follow_redirects=False)
