"""A certificate for brokers on loopback, and the settings with which each end uses it."""

import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .rig import Rig


@dataclass(frozen=True)
class Certificate:
    pem: Path
    broker_settings: str
    client_properties: Path

    @staticmethod
    def make(rig: Rig) -> "Certificate":
        store, pem = rig.scratch / "broker.p12", rig.scratch / "broker.pem"
        password = secrets.token_hex(16)
        keytool = [str(rig.java_home / "bin/keytool"), "-alias", "broker"]
        keytool += ["-keystore", str(store), "-storepass", password]
        subject = ["-dname", "CN=broker", "-ext", "SAN=ip:127.0.0.1"]
        for action in (
            ["-genkeypair", "-keyalg", "EC", "-groupname", "secp256r1", *subject],
            ["-exportcert", "-rfc", "-file", str(pem)],
        ):
            subprocess.run([*keytool, *action], capture_output=True, check=True)

        trust = f"ssl.truststore.type=PEM\nssl.truststore.location={pem}\n"
        client_properties = rig.scratch / "client.properties"
        client_properties.write_text(f"security.protocol=SSL\n{trust}")
        broker_settings = (
            "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:PLAINTEXT\n"
            "inter.broker.listener.name=PLAINTEXT\n"
            f"ssl.keystore.type=PKCS12\nssl.keystore.location={store}\n"
            f"ssl.keystore.password={password}\n{trust}"
        )
        return Certificate(pem, broker_settings, client_properties)
