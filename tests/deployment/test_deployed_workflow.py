"""deployed.yml's own `run` step, against an example server on loopback."""

import pytest
import yaml
from repos import FIRST_RELEASE, ROOT, run

from mcp_lockstep.config import load_config
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.toolchain.installs import prepared

FILE = ".github/workflows/deployed.yml"


@pytest.mark.slow
def test_the_step_checks_a_deployed_example_as_its_reader():
    steps = yaml.safe_load((ROOT / FILE).read_text())["jobs"]["smoke"]["steps"]
    step, earlier = (step for step in steps if "test.sh" in step.get("run", ""))
    config = load_config(ROOT / "lockstep.yml")
    with serving(prepared(config.servers["typescript"], config), config) as served:
        token = served.fakes.issuer.token(config.identities["reader"], served.endpoint.audience)
        expressions = {
            "${{ inputs.url || vars.MCP_SMOKE_URL }}": served.endpoint.url,
            "${{ secrets.MCP_SMOKE_TOKEN }}": token,
        }
        env = {name: expressions[value] for name, value in step["env"].items()}
        before = {**env, "BASE": FIRST_RELEASE, "MCP_PROTOCOL_ERA": "modern"}
        assert f"the clients of {FIRST_RELEASE}: 5 passed" in run(
            "bash", "-ec", earlier["run"], cwd=ROOT, **before
        )
        output = run("bash", "-e", "-c", step["run"], cwd=ROOT, CI="true", GITHUB_ACTIONS="true", **env)
    assert output.count(" passed, 0 failed, 0 not applicable") == 2
    assert output.count("a call without a token is refused") == 2
    assert "reader.contract.json" in output
    assert "(search_bookmarks)" in output
    assert token not in output


def test_nothing_from_a_deployment_event_reaches_a_step():
    steps = yaml.safe_load((ROOT / FILE).read_text())["jobs"]["smoke"]["steps"]
    assert "github.event" not in str(steps)
    assert not any("${{" in step.get("run", "") for step in steps)
