"""A private certificate authority for one cluster, or for the services among themselves."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from skyfleet.platform.sealing import Sealer
from skyfleet_proto.conventions import CONTROL_IDENTITY, PEER_IDENTITY, SERVER_NAME_SUFFIX

# Trust ends with its cluster, so an expiry could only strand a long-lived one.
LIFETIME = timedelta(days=30 * 365)
CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True, repr=False)
class Trust:
    """All PEM. The authority's own key is thrown away, so no third identity can ever be made."""

    server_name: str
    authority: str
    # A client only. It stays in the control plane.
    control_certificate: str
    control_key: str
    # Server and client. It goes to the nodes, where a tenant can read it.
    peer_certificate: str
    peer_key: str
    # For SSH on the nodes, in OpenSSH's format.
    ssh_host_key: str

    @property
    def ssh_public_key(self) -> str:
        key = serialization.load_ssh_private_key(self.ssh_host_key.encode(), None).public_key()
        return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()

    @classmethod
    def issue(cls, subject_id: UUID) -> "Trust":
        server_name = f"{subject_id}{SERVER_NAME_SUFFIX}"
        signer, control, peer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))

        def certify(name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
            builder = (
                x509.CertificateBuilder()
                .subject_name(_name(name))
                .issuer_name(_name(server_name))
                .public_key(key.public_key())
                .serial_number(x509.random_serial_number())
                .not_valid_before(datetime.now(UTC) - CLOCK_SKEW)
                .not_valid_after(datetime.now(UTC) + LIFETIME)
                .add_extension(x509.BasicConstraints(ca=key is signer, path_length=None), critical=True)
            )
            for extension in extensions:
                builder = builder.add_extension(extension, critical=False)
            return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

        client, server = ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH
        named = x509.SubjectAlternativeName([x509.DNSName(server_name)])
        return cls(
            server_name=server_name,
            authority=certify(server_name, signer),
            control_certificate=certify(CONTROL_IDENTITY, control, x509.ExtendedKeyUsage([client])),
            control_key=_pem(control),
            peer_certificate=certify(PEER_IDENTITY, peer, x509.ExtendedKeyUsage([client, server]), named),
            peer_key=_pem(peer),
            ssh_host_key=_pem(ed25519.Ed25519PrivateKey.generate(), serialization.PrivateFormat.OpenSSH),
        )

    @classmethod
    def open(cls, sealer: Sealer, sealed: str) -> "Trust":
        return cls(**sealer.open(sealed))

    def seal(self, sealer: Sealer) -> str:
        return sealer.seal(asdict(self))


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _pem(
    key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey,
    form: serialization.PrivateFormat = serialization.PrivateFormat.PKCS8,
) -> str:
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
