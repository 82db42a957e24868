"""The keys and certificates with which a coordinator and its nodes authenticate each other."""

import hashlib
import ipaddress
import re
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ivfkit.domain.errors import InputError
from ivfkit.io.files import make_private_directory, write_atomically
from ivfkit.io.json_encoding import to_json

KEY_FILE, CERTIFICATE_FILE = "key.pem", "cert.pem"
INVITATION_FILE, REQUEST_FILE = "invitation.json", "request.json"
ADMITTED_DIRECTORY = "clinics"
MAX_CLINICS = 100
_LIFETIME = timedelta(days=5 * 365)
_NAME_PATTERN = re.compile(r"\w[\w .-]{0,59}")
_ADDRESS_PATTERN = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([A-Za-z0-9.-]+)):(\d{1,5})")
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Invitation:
    """The coordinator's address, and the only certificate that a node accepts there."""

    address: str
    certificate: str
    format_version: Literal[1] = 1


@dataclass(frozen=True)
class EnrolmentRequest:
    """A clinic's name and public key."""

    name: str
    key: str
    format_version: Literal[1] = 1


@dataclass(frozen=True)
class PublicCredential:
    """A file that is not secret, with a fingerprint to verify out of band."""

    name: str
    file: Path
    fingerprint: str


def parse_address(address: str) -> tuple[str, int]:
    parsed = _ADDRESS_PATTERN.fullmatch(address)
    if not parsed or not 0 < int(parsed[3]) < 65536:
        raise InputError(f'"{address}" is not an address. Write it as HOST:PORT.')
    return parsed[1] or parsed[2], int(parsed[3])


def create_coordinator(directory: Path, address: str) -> PublicCredential:
    """Write a key, a certificate and an invitation to `directory`, and return the invitation."""
    host, _ = parse_address(address)
    alternative_name: x509.GeneralName
    try:
        alternative_name = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        alternative_name = x509.DNSName(host)
    key, now = _create_key(directory), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "ivfkit coordinator")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    builder = builder.add_extension(x509.SubjectAlternativeName([alternative_name]), critical=False)
    builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + _LIFETIME)
    certificate = builder.sign(key, hashes.SHA384()).public_bytes(_PEM)
    write_atomically(directory / CERTIFICATE_FILE, certificate)
    invitation = Invitation(address, certificate.decode())
    return _write_public_file(directory / INVITATION_FILE, invitation)


def enrol_clinic(directory: Path, invitation_file: Path, name: str) -> list[PublicCredential]:
    """Write a key and a request to `directory`, and return the invitation and the request."""
    invitation = _read_public_file(invitation_file, Invitation)
    _check_name(name)
    public_key = _create_key(directory).public_key()
    pem = public_key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return [
        _write_public_file(directory / INVITATION_FILE, invitation),
        _write_public_file(directory / REQUEST_FILE, EnrolmentRequest(name, pem.decode())),
    ]


def admit_clinic(directory: Path, request: Path) -> PublicCredential:
    applicant = _read_public_file(request, EnrolmentRequest)
    admitted_keys = read_admitted_keys(directory)
    for name, key in admitted_keys.items():
        if (name.casefold() == applicant.name.casefold()) != (key == applicant.key.encode()):
            raise InputError(
                f"{request} has the name or the key of {name}, but not both. To replace that "
                f"clinic, delete {directory / ADMITTED_DIRECTORY / name}.json first."
            )
    if len(admitted_keys) >= MAX_CLINICS:
        raise InputError(f"A federation has at most {MAX_CLINICS} clinics.")
    file = make_private_directory(directory / ADMITTED_DIRECTORY) / f"{applicant.name}.json"
    return _write_public_file(file, applicant)


def read_admitted_keys(directory: Path) -> dict[str, bytes]:
    """Return the PEM public key of each clinic admitted in `directory`, by name."""
    if not (directory / CERTIFICATE_FILE).is_file():
        raise InputError(f"{directory} has no coordinator's keys. Make them with `federate init`.")
    files = sorted((directory / ADMITTED_DIRECTORY).glob("*.json"))
    requests = (_read_public_file(file, EnrolmentRequest) for file in files)
    return {request.name: request.key.encode() for request in requests}


def read_invitation(directory: Path) -> Invitation:
    return _read_public_file(directory / INVITATION_FILE, Invitation)


def read_node_key(directory: Path) -> ec.EllipticCurvePrivateKey:
    if not (directory / REQUEST_FILE).is_file():
        raise InputError(f"{directory} has no clinic's keys. Make them with `federate enrol`.")
    try:
        key = serialization.load_pem_private_key((directory / KEY_FILE).read_bytes(), None)
    except OSError, TypeError, ValueError:
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{directory / KEY_FILE} is missing or damaged. Enrol with new keys.")
    return key


def _create_key(directory: Path) -> ec.EllipticCurvePrivateKey:
    if any(make_private_directory(directory).iterdir()):
        raise InputError(f"{directory} is not empty, and its keys would be lost. Name another.")
    key = ec.generate_private_key(ec.SECP384R1())
    unencrypted = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    write_atomically(directory / KEY_FILE, key.private_bytes(_PEM, *unencrypted))
    return key


def _check_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise InputError("A clinic's name has up to 60 letters, digits, spaces, dots or hyphens.")


def _write_public_file(file: Path, content: Invitation | EnrolmentRequest) -> PublicCredential:
    write_atomically(file, to_json(content))
    name, pem, _ = astuple(content)
    return PublicCredential(name, file, hashlib.sha256(pem.encode()).digest()[:16].hex(" ", 2))


def _read_public_file[T: (Invitation, EnrolmentRequest)](file: Path, schema: type[T]) -> T:
    try:
        parsed = msgspec.json.decode(file.read_bytes(), type=schema)
        if isinstance(parsed, EnrolmentRequest):
            _check_name(parsed.name)
            serialization.load_pem_public_key(parsed.key.encode())
        else:
            parse_address(parsed.address)
            x509.load_pem_x509_certificate(parsed.certificate.encode())
    except OSError as error:
        raise InputError(f"{file} cannot be opened: {error.strerror}.") from error
    except (msgspec.DecodeError, ValueError) as error:
        label = "invitation" if schema is Invitation else "request"
        raise InputError(f"{file} is not a federation's {label}: {error}") from error
    return parsed
