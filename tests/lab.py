"""
A small internet of the tests' own, in namespaces that have no way to the real one.

    laptop, 192.0.2.1: berm and its user ── internet: servers on 192.0.2.2 to 4, and the resolver
"""

import datetime
import ipaddress
import itertools
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import dnslib
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from world import wait_until

LAPTOP, SERVER, SERVER_2, SERVER_6 = "192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::2"
SILENT = "192.0.2.99"
RESOLVER = "192.0.2.53"
PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, top, name):
        self.top = top
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self.serial = itertools.count(1)
        self.file = top / f"{name}.pem"
        self.file.write_bytes(self.sign(self.name, self.key, x509.BasicConstraints(True, None)))

    def sign(self, subject, key, extension, days=2):
        now = datetime.datetime.utcnow()
        return x509.CertificateBuilder(
            self.name, subject, key.public_key(), next(self.serial), now - datetime.timedelta(9),
            now + datetime.timedelta(days)
        ).add_extension(extension, False).sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, *names, days=2):
        """A file with a key and its certificate."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "server")])
        alternatives = x509.SubjectAlternativeName(
            x509.IPAddress(ipaddress.ip_address(name)) if name[0].isdigit() else x509.DNSName(name)
            for name in names)
        path = self.top / f"{self.file.stem}-{next(self.serial)}.pem"
        path.write_bytes(self.sign(subject, key, alternatives, days) + key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        path.chmod(0o600)
        return path

    def context(self, *names, days=2):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names, days=days))
        return context


class Lab:
    def __init__(self, top):
        etc = top / "etc"
        etc.mkdir()
        (etc / "resolv.conf").write_text(f"nameserver {RESOLVER}\nsearch corp.test\n")
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n{SERVER} in-hosts.test\n")
        # The lab has only one id, so a user's subordinate ones cannot be mapped in it.
        (etc / "subuid").write_text("")
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.holder = subprocess.Popen(
                ["unshare", "--map-current-user", "--keep-caps", "--net", "--mount",
                 "/usr/bin/python3", Path(__file__).with_name("lab_holder.py"), etc], stdin=theirs)
        self.networks = self.channel.recv(100).decode().split()
        assert self.networks, "the lab's namespaces could not be made"
        self.lock = threading.Lock()
        self.authority = Authority(top, "lab-root")
        self.records = {}
        self.asked = []
        self.started = []
        resolver = self.socket(kind=socket.SOCK_DGRAM)
        resolver.bind((RESOLVER, 53))
        threading.Thread(target=self.resolve, args=[resolver], daemon=True).start()

    def entrance(self, outside=False):
        """What goes before a command to run it on the laptop, or on the internet."""
        holder = f"/proc/{self.holder.pid}"
        return ["nsenter", "--preserve-credentials", f"--user={holder}/ns/user",
                f"--mount={holder}/ns/mnt", f"--net={holder}/fd/{self.networks[outside]}"]

    def socket(self, outside=True, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        with self.lock:
            self.channel.send(f"{outside:d} {family:d} {kind:d}".encode())
            return socket.socket(fileno=socket.recv_fds(self.channel, 1, 1)[1][0])

    def listen(self, address=SERVER, port=0):
        outside = address not in (LAPTOP, "127.0.0.1", "::1")
        listener = self.socket(outside, socket.AF_INET6 if ":" in address else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        listener.listen(4096)
        return listener

    def resolve(self, resolver):
        """Any name under .test is the first server, unless `records` says otherwise."""
        while True:
            packet, sender = resolver.recvfrom(4096)
            query = dnslib.DNSRecord.parse(packet)
            name = str(query.q.qname).rstrip(".")
            self.asked.append(name)
            addresses = self.records.get(name, [SERVER] if name.endswith(".test") else [])
            reply = query.reply()
            reply.header.rcode = dnslib.RCODE.NOERROR if addresses else dnslib.RCODE.NXDOMAIN
            for address in addresses:
                kind = "AAAA" if ":" in address else "A"
                if dnslib.QTYPE[query.q.qtype] == kind:
                    reply.add_answer(*dnslib.RR.fromZone(f"{name}. 1 {kind} {address}"))
            resolver.sendto(reply.pack(), sender)

    def accepts(self, address, port, outside=True):
        with self.socket(outside) as probe:
            return probe.connect_ex((address, port)) == 0

    def start(self, argv, port, address=SERVER, **options):
        """Runs a server on the internet until the test ends."""
        self.started.append(subprocess.Popen(
            self.entrance(True) + [str(word) for word in argv], stdin=subprocess.DEVNULL,
            **options))
        wait_until(lambda: self.started[-1].poll() is not None or self.accepts(address, port), argv)
        assert self.started[-1].returncode is None, argv

    def reset(self):
        # A server may wait for one that it depends on.
        for process in reversed(self.started):
            process.terminate()
            process.wait()
        self.started.clear()
        self.records.clear()
        self.asked.clear()

    def close(self):
        self.channel.close()
        self.holder.wait()
