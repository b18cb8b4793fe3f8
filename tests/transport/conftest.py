"""The same tests run over each transport."""

import pytest

from tests.lab.machine import enter_namespace
from tests.transport.servers import Client


@pytest.fixture
def make_client(make_lab, monkeypatch):
    """The test moves to the hub's network, where the threads and processes it starts follow."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)

    def make(transport: str, **options) -> Client:
        lab = make_lab(**options)
        lab.hub_machine.enter("net")
        return Client(lab, transport)

    with open("/proc/thread-self/ns/net") as own_network:
        yield make
        enter_namespace(own_network)


@pytest.fixture(params=["openssh", "paramiko"])
def transport(request) -> str:
    return request.param


@pytest.fixture
def client(make_client, transport) -> Client:
    return make_client(transport)
