from tests.support.media import add_media
from tests.support.stack import build_clean_env, run_corral


def get_doctor_findings(env):
    result = run_corral("doctor", env=env)
    assert (result.returncode, result.stderr) == (1, "")
    rows = (line.split(maxsplit=2) for line in result.stdout.splitlines())
    return {name: f"{status} {detail}" for status, name, detail in rows}


def test_doctor_reports_missing_configuration_and_still_checks_engine(tmp_path):
    findings = get_doctor_findings(build_clean_env(CORRAL_DATA_DIR=tmp_path))

    assert findings["settings"].startswith("FAIL")
    assert "corral up" in findings["settings"]
    assert findings["postgres"] == "- not checked; see settings"
    assert findings["engine"].startswith("ok")


def test_doctor_prints_remedies_for_missing_processes_image_and_blob(
    service_env, project, actor, set_retention
):
    add_media(project, "elsewhere.txt", [b"In storage that the doctor is not given."], actor=actor)

    findings = get_doctor_findings(service_env | {"CORRAL_SANDBOX_IMAGE": "corral-absent:0"})

    assert findings["migrations"] == "ok all applied"
    assert "CORRAL_S3_BUCKET" in findings["storage"]
    assert findings["image"].startswith("FAIL")
    assert "`corral worker`" in findings["worker"]
    assert "`corral worker --control`" in findings["control"]
    assert "`corral beat`" in findings["scheduler"]
    assert "CORRAL_MODEL" in findings["model"]


def test_doctor_reports_each_unreachable_server(services, service_env, tmp_path):
    services.postgres.stop()
    services.redis.stop()

    findings = get_doctor_findings(service_env | {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})

    assert "correct DATABASE_URL" in findings["postgres"]
    assert "correct REDIS_URL" in findings["redis"]
    assert findings["engine"].startswith("FAIL")
