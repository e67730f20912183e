"""Each platform's evidence, and the records of a boot that an expert measures."""

import hashlib
import json
from functools import partial

import cbor2
import pytest
from cryptography.hazmat.primitives import hashes

from covault.trust.attestation import boot, cose
from covault.trust.attestation.evidence import Evidence
from covault.trust.attestation.measure import describe, google_image
from covault.trust.attestation.policy import verify_hardware
from covault.trust.platforms import utility_vm
from covault.trust.record import PLATFORMS, Vendor
from covault.trust.simulator import Simulator, clouds
from tests.fuzz.mutation import JSON, NUMBERS, fuzz, json_tokens
from tests.support.guests import event_log, unified_image

pytestmark = pytest.mark.filterwarnings("ignore:Parsed a serial number", "ignore:Attribute's length")

CBOR = [bytes([head]) for head in b"\x00\x1b\x5b\x5f\x7f\x81\x9f\xa1\xbf\xc1\xc2\xd8\xf6\xfb\xff"]
SIMULATOR = Simulator.create()
HARDWARE = SIMULATOR.hardware.model_copy(
    update={
        "test_roots": SIMULATOR.hardware.test_roots + SIMULATOR.third().test_roots,
        "platforms": tuple(name for name, platform in PLATFORMS.items() if platform.cloud),
    }
)


def judge(evidence, **changes):
    """What a verifier acts on. An expert's description of refused evidence must not fail either."""
    evidence = evidence.model_copy(update=changes)
    describe(evidence, HARDWARE)
    claims = verify_hardware(evidence, HARDWARE)
    return claims.measurement, claims.launched, claims.simulated


@pytest.mark.parametrize("platform", PLATFORMS)
def test_no_changed_part_of_evidence_changes_what_it_proves(platform):
    evidence = SIMULATOR.device(platform, charter=bytes(32)).evidence(bytes(64))
    truth = judge(evidence)

    def take(field, name, content):
        claims = judge(evidence, **{field: getattr(evidence, field) | {name: content} if name else content})
        # Nothing signs this part, and `check_binding` compares it with `launched`.
        assert claims[name == "charter" :] == truth[name == "charter" :]

    fuzz(partial(take, "report", ""), [evidence.report], 20, NUMBERS + CBOR)
    for field in ("parts", "collateral"):
        for name, content in getattr(evidence, field).items():
            fuzz(partial(take, field, name), [content], 6, NUMBERS + CBOR)


def test_evidence_as_json():
    text = SIMULATOR.device("azure-snp").evidence(bytes(64)).to_json().decode()
    fuzz(lambda tokens: judge(Evidence.from_json("".join(tokens).encode())), [json_tokens(text)], 60, JSON)


def test_nitro_documents_even_if_the_enclave_signs_them():
    device = SIMULATOR.device(Vendor.NITRO)
    evidence = device.evidence(bytes(64))
    fuzz(
        lambda payload: judge(evidence, report=device.sign(payload)),
        [cbor2.loads(evidence.report)[2]],
        60,
        CBOR,
    )


def test_a_quote_and_claims_even_if_the_paravisor_signs_them():
    tpm = SIMULATOR.device("azure-snp")
    evidence = tpm.evidence(bytes(64))

    def claim(tokens):
        claims = "".join(tokens).encode()
        chip = tpm.chip.evidence(hashlib.sha256(claims).digest() + bytes(32))
        judge(chip.on("azure-snp", evidence.parts | {"claims": claims}))

    fuzz(claim, [json_tokens(json.dumps(tpm.claims))], 30, JSON)
    fuzz(
        lambda quote: judge(evidence, parts=evidence.parts | tpm.signed(quote)),
        [evidence.parts["quote"]],
        30,
        NUMBERS,
    )


def test_a_utility_vms_headers_even_if_microsoft_signs_them():
    signer = clouds.UtilityVmSigner(SIMULATOR.amd_root)

    def take(headers):
        signature = signer._key.sign(cose.to_be_signed(headers, bytes(48)), utility_vm.PSS, hashes.SHA384())
        utility_vm.verify(cbor2.dumps([headers, {}, bytes(48), signature]), HARDWARE)

    fuzz(take, [cbor2.dumps(signer.headers)], 100, CBOR)


def test_a_unified_kernel_image():
    fuzz(boot.pcrs, [unified_image()], 500, NUMBERS)


def test_an_event_log():
    expected, table = boot.Boot.of(unified_image(), "sha384"), clouds.partition_table("a", "b")
    hashed = hashlib.sha384(table).digest()
    events = [(0, bytes(48), b"firmware")]
    events += [(1, digest, table * (digest == hashed)) for digest in expected.rtmr1_events(hashed)]
    events += [(2, digest, b"Linux") for digest in expected.kernel_events()]
    fuzz(partial(google_image, expected, bytes(48)), [event_log(events)], 500, NUMBERS)
