import pytest

from snapstore.sandbox.policy.hosts import Gate, as_address, refusal, usual_entry, usual_host

PUBLIC = "93.184.216.34"


def decide(host, address=PUBLIC, allow=(), deny=(), **more):
    gate = Gate(tuple(map(usual_entry, allow)), tuple(map(usual_entry, deny)), **more)
    return refusal([gate], usual_host(host), address and as_address(address))


@pytest.mark.parametrize(
    ("entry", "host", "listed"),
    [
        ("example.com", "example.com", True),
        ("Example.COM.", "EXAMPLE.com.", True),
        ("example.com", "www.example.com", False),
        ("*.example.com", "example.com", True),
        ("*.example.com", "a.b.example.com", True),
        ("*.example.com", "badexample.com", False),
        ("*.example.com", "example.com.example.org", False),
        ("bücher.example", "xn--bcher-kva.example", True),
        ("*", "example.org", True),
        ("93.184.216.0/24", "example.org", True),
        ("93.184.217.0/24", "example.org", False),
    ],
)
def test_an_entry_allows_or_denies_the_same_hosts(entry, host, listed):
    assert decide(host, allow=[entry]) == (None if listed else "not_listed")
    assert decide(host, deny=[entry], allows_by_default=True) == ("denied" if listed else None)


def test_deny_beats_allow():
    assert decide("a.example.com", allow=["a.example.com"], deny=["*.example.com"]) == "denied"
    assert decide("example.com", "10.0.0.1", allow=["10.0.0.1"], deny=["10.0.0.0/8"]) == "denied"


@pytest.mark.parametrize(
    ("address", "entry"),
    [
        ("127.0.0.1", "127.0.0.0/8"),
        ("0.0.0.0", "127.0.0.1"),
        ("::", "::1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
        ("64:ff9b::a00:1", "10.0.0.1"),
        ("2002:a00:1::", "2002::/16"),
        ("10.1.2.3", "10.0.0.0/8"),
        ("172.16.0.1", "::ffff:172.16.0.0/112"),
        ("192.168.1.1", "192.168.1.7/24"),
        ("100.64.0.1", "100.64.0.1"),
        ("169.254.1.1", "169.254.0.0/16"),
        ("224.0.0.1", "224.0.0.1"),
        ("fe80::1", "fe80::/10"),
        ("fd00::1", "[fd00::1]"),
    ],
)
def test_a_private_address_needs_an_entry_that_gives_it(address, entry):
    assert (
        decide("example.com", address, allow=["example.com", "*"], allows_by_default=True)
        == "private_address"
    )
    assert decide("example.com", address, allow=[entry]) is None


def test_a_name_is_refused_without_a_lookup_unless_a_range_could_allow_it():
    assert decide("example.org", None, allow=["example.com"]) == "not_listed"
    assert decide("example.org", None, allow=["192.0.2.0/24"]) is None


def test_a_connection_must_pass_every_gate():
    names, ranges = Gate(("example.com",)), Gate(("93.184.216.0/24",), is_final=True)
    assert refusal([names, ranges], "example.com", as_address(PUBLIC)) is None
    assert refusal([names, ranges], "example.org", as_address(PUBLIC)) == "not_listed"
    assert refusal([names, ranges], "example.com", as_address("93.184.217.1")) == "administrator"


@pytest.mark.parametrize(
    "entry", ["", "https://example.com", "example.com:443", "a b", "a.*.com", "10.0.0.0/33"]
)
def test_what_is_no_host_is_refused(entry):
    with pytest.raises(ValueError):
        usual_entry(entry)
