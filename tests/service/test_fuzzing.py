"""Changed requests to real parties: none gets a 500, and the class goes on working."""

import json
import os
import re
from urllib.parse import quote

import httpx
import pytest

import covault
from covault import Error, Identity
from covault.crypto import envelopes
from covault.crypto.keys import encrypt
from covault.messages.requests import Signed
from tests.fuzz.mutation import EFFORT, JSON, NUMBERS, fuzz, json_tokens
from tests.support.parties import new_class, total
from tests.support.relay import Tunnel, relay_to

pytestmark = pytest.mark.filterwarnings("ignore:Unverified HTTPS")


@pytest.fixture(scope="module")
def vault():
    with covault.local() as own:  # since a request may create a class, or leave a job waiting
        yield own


@pytest.fixture(scope="module")
def study(vault):
    return new_class(vault)


@pytest.fixture(scope="module")
def known(study):
    """Values for the routes' parameters, since random ids would never get past the 404."""
    job = study.submit("total")
    job.result()
    batch, link = study.contributions()[0].batch, study.link("t")
    return {
        "class_id": study.id,
        "job_id": job.id,
        "batch": batch,
        "link": link.id,
        "table": "t",
        "nonce": batch,
    }


@pytest.fixture(scope="module")
def http(vault):
    """A client for each party."""
    a, b = (
        httpx.Client(base_url=party.url, verify=party.verified.tls, timeout=60) for party in vault._parties
    )
    with a, b:
        yield a, b


@pytest.fixture(scope="module")
def tunnel(vault):
    with relay_to(vault.deployment) as url:
        yield Tunnel(url, "a", vault.deployment.policy)


def judge(status, body):
    assert status < 500, body
    if status >= 400:
        raise Error(json.loads(body)["message"])


def through(tunnel, message):
    key = os.urandom(32)
    reply = tunnel.post(encrypt(tunnel.introduction.tunnel_key, key + message, "tunnel"))
    judge(reply.status_code, reply.content)
    head, body = tunnel.open(key, reply.content)
    judge(head["status"], body)


def framed(head, body=b""):
    return len(head).to_bytes(4) + head + body


def test_messages_in_the_tunnel(tunnel, study):
    head = {"method": "POST", "path": f"/v1/classes/{study.id}/unfreeze", "media": "application/json"}
    head, body = json.dumps(head), b'{"approvals": []}'
    fuzz(lambda message: through(tunnel, message), [framed(head.encode(), body)], 40, NUMBERS)
    fuzz(
        lambda tokens: through(tunnel, framed("".join(tokens).encode(), body)), [json_tokens(head)], 40, JSON
    )


def test_every_route_that_reads_by_the_creator_through_the_tunnel(vault, tunnel, http, known):
    paths = []
    for path, methods in http[0].get("/openapi.json").json()["paths"].items():
        if path.startswith("/v1/") and "get" in methods:
            names = [each["name"] for each in methods["get"].get("parameters", ()) if each["in"] == "query"]
            query = "&".join(f"{name}={known.get(name, 0)}" for name in names)
            paths.append(re.findall(r"\w+|.", f"{path.format(**known, index=0)}?{query}"))
    caller = envelopes.credential(vault.identity, known["class_id"], tunnel.introduction.public_key)

    def get(tokens):
        head = {"method": "GET", "path": "".join(tokens), "authorization": caller}
        through(tunnel, framed(json.dumps(head).encode()))

    odd = [
        "",
        "-1",
        "9" * 30,
        "1e999",
        "nan",
        "true",
        "..",
        "%",
        "%ff",
        quote("\0"),
        quote("é"),
        *known.values(),
    ]
    assert fuzz(get, paths, 100, [[piece] for piece in odd])


def test_each_kind_of_change_that_its_sender_signed(vault, http):
    study, other = new_class(vault), Identity().public_key
    link = {"table": "t", "people": 2, "answers": 1, "person": "", "salt": other}
    added = {"version": 1, "previous": "LATEST", "names": {other: "Ann"}, "expires": "2100-01-01T00:00:00Z"}
    requests = [
        {"kind": "invitation", "sources": [other], "revoked": False},
        {"kind": "invitation", "sources": ["NEW"], "link": link},
        {"kind": "amendment", "amendment": added | {"analysts": [other], "queries": {}, "unit": {}}},
        {"kind": "approval", "amendment": "LATEST"},
        {"kind": "eviction", "batch": other},
        {"kind": "withdrawal", "taken": [0, 0]},
    ]

    def submit(tokens):
        terms, epochs = vault.open(study.id).terms, [party.epoch for party in vault._parties]
        common = json.dumps({"class_id": study.id, "epochs": epochs, "nonce": os.urandom(32).hex()})
        text = (
            "".join(tokens).replace("LATEST", terms.latest or study.id).replace("NEW", Identity().public_key)
        )
        payload = f"{common[:-1]}, {text[1:]}"
        signature = vault.identity.sign("request", payload).hex()
        signed = Signed(payload=payload, key=vault.identity.public_key, signature=signature)
        replies = [party.post("/v1/jobs", json=signed.model_dump()) for party in http]
        for reply in sorted(replies, key=lambda reply: -reply.status_code):
            judge(reply.status_code, reply.content)
        for party in http:
            status = party.get(f"/v1/jobs/{signed.id}", params={"wait": 30}).json()
            assert status["state"] == "done" or status["fault"]["error"] == "ConsentError", status

    fuzz(submit, [json_tokens(json.dumps(request)) for request in requests], 50, JSON)
    assert total(study) == (3, 6) and str(study.log()) and str(study.amendments())


@pytest.mark.long
def test_requests_made_from_the_schema(vault, http, known):
    # These take seconds to import, and as long to prepare each route.
    import schemathesis
    from hypothesis import HealthCheck, given, settings
    from hypothesis import strategies as st

    party, statuses = vault._parties.a, set()
    caller = envelopes.credential(vault.identity, known["class_id"], party.key)
    for found in schemathesis.openapi.from_dict(http[0].get("/openapi.json").json()).get_all_operations():
        modes = [found.ok().as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]

        @settings(
            max_examples=int(25 * EFFORT),
            derandomize=True,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(modes), st.integers(0, 3))
        def check(case, real):
            if real:
                case.path_parameters.update({k: known[k] for k in known.keys() & case.path_parameters.keys()})
                case.headers["authorization"] = caller
            response = case.call(base_url=party.url, verify=False, timeout=60)
            statuses.add(response.status_code)
            assert response.status_code < 500, response.text

        check()
    assert {200, 404, 422} <= statuses
