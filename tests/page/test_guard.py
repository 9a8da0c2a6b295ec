import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from unspur.page.guard import COOKIE, Guard, Keys


@pytest.fixture
def keys():
    return Keys()


def visitor(keys, address="http://127.0.0.1:8000", proxy_url=None):
    route = Route("/", lambda request: PlainTextResponse("private"), methods=["GET", "POST"])
    guard = Guard(Starlette(routes=[route]), keys=keys, proxy_url=proxy_url)
    return TestClient(guard, base_url=address)


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=é"])
def test_no_token_no_data(keys, query):
    response = visitor(keys).get("/" + query)
    assert response.status_code == 403
    assert "private" not in response.text
    assert "set-cookie" not in response.headers


def test_the_token_signs_in_for_later_requests(keys):
    client = visitor(keys)
    first = client.get(f"/?token={keys.token}")
    assert "HttpOnly" in first.headers["set-cookie"]
    assert first.headers["cache-control"] == "no-store"
    assert client.get(f"/{keys.folder}/").text == "private"


def test_another_local_server_gets_no_cookie_and_could_not_use_it(keys):
    client = visitor(keys)
    client.get(f"/?token={keys.token}")
    (cookie,) = client.cookies.jar
    assert "cookie" not in client.build_request("GET", "http://127.0.0.1:9000/").headers
    thief, stolen = visitor(keys), {"Cookie": f"{COOKIE}={cookie.value}"}
    for address in ("/", f"/?token={cookie.value}", f"/{Keys().folder}/"):
        response = thief.get(address, headers=stolen | {"Accept": "text/html"})
        assert response.status_code == 403
        assert keys.folder not in response.text + str(response.headers)


def test_the_address_bar_alone_opens_nothing(keys):
    assert visitor(keys).get(f"/{keys.folder}/").status_code == 403


def test_the_launch_key_works_once(keys):
    address = f"/?token={keys.launch}"
    assert visitor(keys).get(address).text == "private"
    assert visitor(keys).get(address).status_code == 403


def test_a_write_needs_the_csrf_header_as_well(keys):
    client, home = visitor(keys), f"/{keys.folder}/"
    assert client.post(home, headers={"X-CSRF-Token": keys.csrf}).status_code == 403
    assert client.post(f"{home}?token={keys.token}").status_code == 403
    assert client.post(home, headers={"X-CSRF-Token": Keys().csrf}).status_code == 403
    assert client.post(home, headers={"X-CSRF-Token": keys.csrf}).text == "private"


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example:8000", "", "[::1"])
def test_a_foreign_host_is_refused_even_with_the_token(keys, host):
    response = visitor(keys).get(f"/?token={keys.token}", headers={"Host": host})
    assert response.status_code == 403
    assert "set-cookie" not in response.headers


@pytest.mark.parametrize("host", ["localhost:9999", "127.0.0.1:1234", "[::1]:22", "LOCALHOST"])
def test_an_ssh_forward_may_change_the_port(keys, host):
    assert visitor(keys).get(f"/?token={keys.token}", headers={"Host": host}).text == "private"


@pytest.mark.parametrize("path", ["/", "/user/ada/proxy/8000/"])
def test_a_named_proxy_is_let_in_whether_or_not_it_strips_its_prefix(keys, path):
    proxy_url = "https://hub.example/user/ada/proxy/8000/"
    response = visitor(keys, "https://hub.example", proxy_url).get(f"{path}?token={keys.token}")
    assert response.text == "private"
    assert "Secure" in response.headers["set-cookie"]
    assert visitor(keys, "https://hub.example").get(f"/?token={keys.token}").status_code == 403
