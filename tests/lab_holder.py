"""Holds the lab's namespaces, and makes sockets in them on request. lab.py starts it."""

import ctypes
import os
import socket
import subprocess
import sys

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def run(script):
    subprocess.run(["sh", "-ec", script], check=True,
                   env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})


def enter(namespace):
    assert libc.setns(namespace, CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


def main(channel, etc):
    laptop = os.open("/proc/self/ns/net", os.O_RDONLY)
    assert libc.unshare(CLONE_NEWNET) == 0
    internet = os.open("/proc/self/ns/net", os.O_RDONLY)
    run(f"""ip link add wire type veth peer name wire netns /proc/{os.getpid()}/fd/{laptop}
        echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
        for last in 2 3 4 53; do ip addr add 192.0.2.$last/24 dev wire; done
        ip addr add 2001:db8::2/64 dev wire nodad
        ip link set lo up; ip link set wire up""")
    enter(laptop)
    run(f"""ip addr add 192.0.2.1/24 dev wire; ip addr add 2001:db8::1/64 dev wire nodad
        ip link set lo up; ip link set wire up
        mount -t overlay -o lowerdir={etc}:/etc,userxattr overlay /etc ||
            for name in resolv.conf hosts subuid; do
                [ ! -e /etc/$name ] || mount --bind {etc}/$name /etc/$name; done""")
    channel.send(f"{laptop} {internet}".encode())
    while request := channel.recv(100):
        outside, family, kind = map(int, request.split())
        enter(internet if outside else laptop)
        with socket.socket(family, kind) as made:
            socket.send_fds(channel, [b"."], [made.fileno()])


main(socket.socket(fileno=0), sys.argv[1])
