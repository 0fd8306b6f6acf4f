import pytest

from bookmarks.remote.settings import http_settings

AUTH = {
    "AUTH_ISSUER": "https://login.example.com",
    "AUTH_JWKS_URL": "https://login.example.com/keys",
    "AUTH_AUDIENCE": "https://mcp.example.com/mcp",
}


def test_with_auth_any_address_will_do_and_the_public_name_is_allowed():
    settings = http_settings({**AUTH, "HOST": "0.0.0.0"})
    assert settings.host == "0.0.0.0"
    assert "mcp.example.com" in settings.allowed_hosts


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"HOST": "0.0.0.0"}, "HOST must be a loopback address"),
        ({"HOST": "127.example.com"}, "HOST must be a loopback address"),
        ({**AUTH, "AUTH_AUDIENCE": ""}, "Set all of"),
        ({**AUTH, "AUTH_JWKS_URL": "http://login.example.com/keys"}, "must be https"),
        ({"PORT": "http"}, "PORT must be a whole number"),
    ],
)
def test_an_unsafe_or_bad_setting_stops_the_server(env, words, capsys):
    with pytest.raises(SystemExit):
        http_settings(env)
    assert words in capsys.readouterr().err
