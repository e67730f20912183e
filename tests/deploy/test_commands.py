"""`init`, `party`, `witness`, `doctor` and the experts' commands, as an operator types them."""

import os
import re
import shutil
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest
import redis
import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import covault
from covault.cli import main
from covault.client.connection.deployment import Deployment
from covault.party.config import PartyConfig
from covault.trust.charter import Charter
from covault.trust.record import KEEPERS, Vendor
from covault.trust.simulator import Simulator
from covault.trust.time.authorities import public_authorities
from covault.witness.authority import TimeAuthority
from tests.support.deployment import COMMAND, free_ports
from tests.support.parties import new_class, total
from tests.support.redis_server import require_command

ROOT = Path(__file__).parents[2]
BOTH = ("snp", "tdx")
NITRO_IMAGE = Simulator.image(Vendor.NITRO)


@pytest.fixture
def run(capsys):
    def run(*words):
        code = main([str(word) for word in words])
        return code, "".join(capsys.readouterr())

    return run


def test_a_simulated_deployment_runs_as_written(run, tmp_path):
    require_command("redis-server")
    folder, port = tmp_path / "my deployment", free_ports(12)[0]
    assert run("init", folder, "--simulated", "--port", port)[0] == 0
    code, report = run("doctor", folder)
    assert code == 1
    assert not re.search("^ok", report, re.MULTILINE)
    environment = os.environ | {"PATH": f"{Path(COMMAND[0]).parent}:{os.environ['PATH']}"}
    with subprocess.Popen([folder / "start.sh"], env=environment, start_new_session=True) as everything:
        try:
            assert run("doctor", folder, "--wait", 180)[0] == 0
            with covault.connect(folder / "deployment.toml", covault.Identity()) as vault:
                assert total(new_class(vault)) == (3, 6)
            report = run("doctor", folder / "deployment.toml")[1]
            assert (
                "verified on SIMULATED tdx" in report and "ok    party C: A and B have verified it" in report
            )

            saved, charter = tmp_path / "evidence.json", folder / "charter.toml"
            code, report = run("inspect", f"https://127.0.0.1:{port}", "--charter", charter, "--save", saved)
            assert code == 0
            assert run("measure", "charter", charter)[1].split()[0] in report
            code, report = run("inspect", saved)
            assert code == 9
            assert "verdict: refused" in report

            store = PartyConfig.load(folder / "party-b" / "party.toml").store
            redis.Redis.from_url(store).config_set("appendfsync", "everysec")
            code, report = run("doctor", folder)
            assert code == 1
            assert re.search("FAIL  store of party-b: .*appendfsync always", report)
            assert store.split(":")[2].split("@")[0] not in report
            everything.terminate()
            everything.wait(60)
        finally:
            if everything.poll() is None:
                os.killpg(everything.pid, signal.SIGKILL)


@pytest.fixture
def hardware(tmp_path):
    require_command("openssl")
    TimeAuthority(tmp_path / "time")
    words = ["--a=a.test", "--b=b.test", "--redis-a=ra.test", "--redis-b=rb.test"]
    words += ["--class-creators=192.0.2.0/24"]
    words += [f"--image={Simulator.image(vendor)}" for vendor in KEEPERS]
    for n in range(6):
        words += ["--witness", f"http://w{n}.test", covault.Identity().public_key]
    return [*words, "--time-authority", "http://time.test", tmp_path / "time" / "signer.pem"]


def test_files_for_hardware_pin_no_test_root(run, tmp_path, hardware):
    assert run("init", tmp_path / "d", *hardware, "--prefer", "bytes")[0] == 0
    charter = Charter.load(tmp_path / "d" / "charter.toml")
    assert [q.threshold for q in (charter.witnesses, *charter.custodians.values())] == [4, 2, 2]
    policy = Deployment.load(tmp_path / "d" / "deployment.toml").policy
    assert (policy, policy.hardware.test_roots) == (charter.party_policy(), ())
    config = PartyConfig.load(tmp_path / "d" / "party-a" / "party.toml")
    assert config.link_view.prefer == "bytes"
    assert config.simulation is None and config.limits_in_force.exempt is None
    assert list(map(str, config.limits_in_force.class_creators)) == ["192.0.2.0/24"]
    assert "PRIVATE" not in (tmp_path / "d" / "charter.toml").read_text()
    assert "never overwritten" in run("init", tmp_path / "d", *hardware)[1]


def test_an_endorsement_goes_into_a_new_folder(run, tmp_path):
    covault.Identity().save(key := tmp_path / "key")
    words = ["--class", "ab" * 32, "--identity", key, "--expires", "2099-12-31", "--into", tmp_path / "new"]
    assert run("endorse", *words)[0] == 0
    assert len(list(tmp_path.glob("new/*.json"))) == 1


def test_a_charter_gets_public_time_authorities_by_default(run, tmp_path, hardware):
    assert run("init", tmp_path / "d", *hardware[:-3])[0] == 0
    quorum = Charter.load(tmp_path / "d" / "charter.toml").time_authorities
    assert (list(quorum.members), quorum.threshold) == (public_authorities(), 2)


def test_party_c_gets_settings_without_a_store_and_a_place_in_the_policy(run, tmp_path, hardware):
    assert run("init", tmp_path / "d", *hardware, "--c=c.test", f"--image={NITRO_IMAGE}")[0] == 0
    charter = Charter.load(tmp_path / "d" / "charter.toml")
    policy = Deployment.load(tmp_path / "d" / "deployment.toml").policy
    assert charter.measurement(NITRO_IMAGE) in policy.measurements and not policy.hardware.test_roots
    a, b, c = (PartyConfig.load(tmp_path / "d" / f"party-{name}" / "party.toml") for name in "abc")
    assert a.third == b.third == ("c.test", 8442) and not c.store
    assert a.link == ("b.test", 8442) and b.link == c.link == ("0.0.0.0", 8442)
    with (settings := tmp_path / "d" / "party-c" / "party.toml").open("a") as file:
        file.write('store = "c.sqlite"\n')
    assert "party C keeps nothing" in run("party", settings)[1]


def test_init_refuses_and_leaves_nothing(run, tmp_path, hardware):
    for words, message in [
        ([], "give --a, --b"),
        (["--simulated", "--a=host"], "a simulation takes no --a"),
        ([word for word in hardware if not str(word).startswith("--image=tdx")], "lists no tdx image"),
        ([*hardware, "--c=c.test"], "both --c and an --image for nitro"),
        ([*hardware, f"--image={NITRO_IMAGE}"], "both --c and an --image for nitro"),
        (["--simulated", "--c=host"], "a simulation takes no --c"),
        (["--simulated", "--cloud=azure-aci", "--cloud=azure-tdx"], "Microsoft"),
        (["--simulated", "--cloud=gcp-tdx"], "Google's firmware is an upgrade"),
        ([*hardware, "--cloud=gcp-tdx"], "needs an --image from `covault measure gcp-tdx`"),
        ([*hardware, f"--image=gcp-tdx:{'0' * 96}"], "give --cloud gcp-tdx"),
        (
            [
                *hardware,
                *(f"--cloud=azure-{x}" for x in BOTH),
                *(f"--image=azure-{x}:{'0' * 96}" for x in BOTH),
            ],
            "Microsoft",
        ),
        ([*hardware, "--blank=tdx"], "--blank writes no deployment"),
        ([*hardware, "--expert=me"], "invalid experts"),
    ]:
        code, said = run("init", tmp_path / "d", *words)
        assert (code, message in said) == (1, True), said
        assert not (tmp_path / "d").exists()


@pytest.mark.parametrize("missing", ["witnesses", "time_authorities"])
def test_a_party_refuses_to_start_without(run, tmp_path, missing):
    run("init", tmp_path, "--simulated", "--port", free_ports(12)[0])
    charter = tomllib.loads((tmp_path / "charter.toml").read_text())
    del charter[missing]
    (tmp_path / "charter.toml").write_text(tomli_w.dumps(charter))
    party = subprocess.run(
        [*COMMAND, "party", tmp_path / "party-a" / "party.toml"], capture_output=True, text=True
    )
    assert (party.returncode, f"names no {missing}" in party.stderr) == (1, True), party.stderr


def test_the_compose_file_starts_what_init_names(run, tmp_path):
    run("init", tmp_path, "--compose")
    compose = (ROOT / "docker" / "compose.yaml").read_text()
    for member in Charter.load(tmp_path / "charter.toml").witnesses.members:
        name, port = member.url.removeprefix("http://").split(":")
        assert re.search(f"  {name}:\n.*\n.*witness {name} .*:{port} ", compose)
    for path in re.findall(r"party-./[\w.]+", compose):
        assert (tmp_path / path).exists()
    if shutil.which("docker-compose"):
        subprocess.run(["docker-compose", "-f", ROOT / "docker" / "compose.yaml", "config", "-q"], check=True)


def test_the_image_pins_every_dependency():
    pins = dict(
        re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "image" / "requirements.txt").read_text(), re.MULTILINE)
    )
    for needed in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        if needed.marker and not needed.marker.evaluate({"sys_platform": "linux"}):
            continue
        if needed.name in ("scipy", "segno", "pyreadstat"):  # only a client uses them
            assert needed.name not in pins
            continue
        pinned = pins.get(canonicalize_name(needed.name))
        assert pinned and pinned in needed.specifier, f"run `make pins` for {needed}"
