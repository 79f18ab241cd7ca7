"""A port that the lab has chosen is still free when its server comes to listen."""

import os
import socket

import pytest

from lab.process import MOST_HELD_PORTS, free_port


def test_no_port_is_given_twice_or_to_a_server_that_asks_for_any():
    chosen = {free_port() for _ in range(MOST_HELD_PORTS)}
    assert len(chosen) == MOST_HELD_PORTS
    for _ in range(1000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in chosen


def test_it_refuses_clients_until_its_server_listens_and_between_restarts():
    address = "127.0.0.1", free_port()
    for _ in range(2):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with socket.create_server(address), socket.create_connection(address) as client:
            assert client.getpeername() == address


def test_old_ports_are_let_go():
    def open_after_many():
        for _ in range(MOST_HELD_PORTS):
            free_port()
        return len(os.listdir("/proc/self/fd"))

    assert open_after_many() >= open_after_many()
